// The request loop of an interpreter of Java, on JShell's library. interpreter.go describes the frames.

import static java.nio.ByteOrder.LITTLE_ENDIAN;
import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.*;
import java.nio.ByteBuffer;
import java.util.*;
import java.util.concurrent.*;
import jdk.jshell.*;

public class Serve {
    static final JShell shell = JShell.builder().executionEngine("local").build();
    // Java cannot change its environment, so variables are properties too. These are the ones that a cell's own have hidden.
    static final Map<String, String> hidden = new HashMap<>();
    static OutputStream replies;
    static volatile boolean interrupted;

    static class Failure extends Exception {
        final String name, trace;

        Failure(String name, String message, String trace) {
            super(Objects.toString(message, ""));
            this.name = name;
            this.trace = name + ": " + getMessage() + "\n" + trace;
        }
    }

    public static void main(String[] arguments) throws IOException {
        var requests = new DataInputStream(new BufferedInputStream(new FileInputStream(arguments[0])));
        replies = new FileOutputStream(arguments[1]);
        new File(arguments[2]).delete();
        new File(arguments[2]).getParentFile().delete();
        System.getenv().forEach(System.getProperties()::putIfAbsent);
        shell.eval("import java.io.*;");
        for (var each : "math nio.file util util.concurrent util.function util.regex util.stream".split(" ")) {
            shell.eval("import java." + each + ".*;");
        }
        var cells = Executors.newSingleThreadExecutor();
        for (int kind; (kind = requests.read()) >= 0; ) {
            var text = new String(requests.readNBytes(Integer.reverseBytes(requests.readInt())), UTF_8);
            if (kind == 'K') {
                interrupted = false;
                cells.execute(() -> serve(text));
            } else if (kind == 'I') {
                interrupted = true;
                shell.stop();
            } else if (kind != 'R') {
                var entry = text.split("=", 2);
                var old = System.setProperty(entry[0], entry[1]);
                if (kind == 'E' && !hidden.containsKey(entry[0])) hidden.put(entry[0], old);
            }
        }
        System.exit(0);
    }

    static byte[] frame(char kind, byte[]... pieces) {
        int size = Arrays.stream(pieces).mapToInt(piece -> piece.length).sum();
        var frame = ByteBuffer.allocate(5 + size).order(LITTLE_ENDIAN).put((byte) kind).putInt(size);
        for (var piece : pieces) frame.put(piece);
        return frame.array();
    }

    static byte[] field(char kind, String text) {
        return frame(kind, text.getBytes(UTF_8));
    }

    static void serve(String source) {
        try {
            replies.write(frame('S'));
            var reply = answer(source);
            hidden.forEach((name, old) -> System.getProperties().compute(name, (key, own) -> old));
            hidden.clear();
            System.out.flush();
            System.err.flush();
            replies.write(reply);
        } catch (Throwable error) { // with no reply, its caller would wait for ever
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
        }
    }

    static byte[] answer(String source) {
        try {
            String value = null;
            for (var rest = source.replaceFirst("^\uFEFF", ""); !rest.isBlank(); ) {
                var next = shell.sourceCodeAnalysis().analyzeCompletion(rest);
                if (next.completeness() == SourceCodeAnalysis.Completeness.EMPTY) break;
                boolean whole = next.source() != null;
                value = evaluate(whole ? next.source() : rest);
                rest = whole ? next.remaining() : "";
            }
            return value == null ? frame('D') : frame('D', field('o', "value"), field('m', "text/plain"), field('d', value));
        } catch (Failure failure) {
            return frame('D', field('n', failure.name), field('v', failure.getMessage()), field('b', failure.trace));
        }
    }

    // Gives null unless the snippet is an expression with a value.
    static String evaluate(String source) throws Failure {
        var events = interrupted ? null : shell.eval(source);
        if (interrupted) throw new Failure("Interrupted", "the code was interrupted", "");
        if (events.isEmpty()) return null;
        var event = events.get(0);
        if (event.status() == Snippet.Status.REJECTED) {
            var messages = new StringJoiner("\n");
            shell.diagnostics(event.snippet()).filter(Diag::isError).forEach(each -> messages.add(each.getMessage(Locale.ROOT)));
            throw new Failure("CompilationError", messages.toString(), source.strip() + "\n");
        } else if (event.exception() instanceof UnresolvedReferenceException) {
            var user = ((UnresolvedReferenceException) event.exception()).getSnippet();
            var missing = String.join(", ", shell.unresolvedDependencies(user).toArray(String[]::new));
            throw new Failure("CompilationError", user.name() + " needs what has not been declared: " + missing, "");
        } else if (event.exception() instanceof EvalException) {
            var thrown = (EvalException) event.exception();
            var trace = new StringBuilder();
            for (var call : thrown.getStackTrace()) trace.append("\tat " + call + "\n");
            throw new Failure(thrown.getExceptionClassName(), thrown.getMessage(), trace.toString());
        }
        var snippet = event.snippet();
        boolean hasValue = snippet.kind() == Snippet.Kind.EXPRESSION || snippet.subKind() == Snippet.SubKind.TEMP_VAR_EXPRESSION_SUBKIND;
        return hasValue && snippet.subKind() != Snippet.SubKind.ASSIGNMENT_SUBKIND ? event.value() : null;
    }
}
