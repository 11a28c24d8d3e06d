import com.sun.net.httpserver.HttpServer;
import java.io.FileOutputStream;
import java.net.InetSocketAddress;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.Executors;

/** The server of common.WebClient, on the JVM. Each word passes through a thread pool and a garbage collection. */
public class WebServer {
    public static void main(String[] arguments) throws Exception {
        System.setProperty("sun.net.httpserver.idleInterval", "3600");
        System.setProperty("sun.net.httpserver.nodelay", "true");
        var words = new CopyOnWriteArrayList<String>();
        var log = new FileOutputStream("words.log");
        var server = HttpServer.create(new InetSocketAddress("127.0.0.1", Integer.parseInt(arguments[0])), 0);
        server.setExecutor(Executors.newFixedThreadPool(3));
        server.createContext("/", exchange -> {
            String answer = ProcessHandle.current().pid() + " " + String.join(" ", words);
            if (exchange.getRequestMethod().equals("POST")) {
                String word = exchange.getRequestURI().getPath().substring(1);
                words.add(word);
                log.write((word + "\n").getBytes());
                System.gc();
                answer = "added";
            }
            exchange.sendResponseHeaders(200, answer.length());
            exchange.getResponseBody().write(answer.getBytes());
            exchange.close();
        });
        server.start();
    }
}
