"""The request loop of a sandbox's interpreter. interpreter.go describes the frames.

This is compiled at each start, and each page that a request writes is a copy-on-write fault after a
rollback. So it imports only what is built in, and leaves errors and rich output to present.py.
"""

import _ast
import _signal  # type: ignore[import-not-found]
import builtins
import os
import sys
from os import getpid, write  # bound now: a cell may leave them mocked
from time import monotonic

TYPE_CHECKING = False
if TYPE_CHECKING:
    from io import BufferedReader
    from typing import Any, Callable, Dict, List, Tuple

    Field = Tuple[bytes, bytes]

MAX_REPLY = 1 << 30  # MaxSource in interpreter.go
PIPE_SIZE = 1 << 16
LONG_CELL = 0.01  # seconds


def field(kind: bytes, payload: "str | bytes") -> "Field":
    """Encode one field of a reply."""
    return kind, payload.encode("utf-8", "backslashreplace") if isinstance(payload, str) else payload


def reply(fields: "List[Field]") -> "List[bytes]":
    """Frame a reply, in pieces: a small one is one write, and a large one is not copied."""
    pieces, size = [b""], 0
    for kind, payload in fields:
        size += 5 + len(payload)
        if size > MAX_REPLY:
            value = b"the code has run, but its value, displays and error take more than 1 GiB: write them to a file"
            return reply([(b"n", b"TooLarge"), (b"v", value), (b"b", b"TooLarge: " + value + b"\n")])
        pieces += (kind + len(payload).to_bytes(4, "little"), payload)
    pieces[0] = b"D" + size.to_bytes(4, "little")
    return [b"".join(pieces)] if size < PIPE_SIZE else pieces


def load(source: bytes) -> "Dict[str, Any]":
    """Compile one of the other files."""
    scope: Dict[str, Any] = {"__name__": __name__}
    exec(source, scope)
    return scope


class Reseeder:
    """Gives a fork random streams of its own. As a finder, it shows generators.py each library that is imported."""

    def __init__(self) -> None:
        """Start with the libraries' own global generators."""
        self.source = b""
        self.generators: Dict[str, Any] = {}
        self.awaited = {"random": "watch_random", "numpy.random": "watch_numpy", "torch": "watch_torch"}
        self.libraries: List[Callable[[bytes], None]] = [
            lambda seed: sys.modules["random"].seed(seed),  # noqa: PLW0108
            lambda seed: sys.modules["numpy.random"].seed(list(seed)),
            # OpenSSL notices a fork by its PID, which is the same in every restore.
            lambda seed: sys.modules["_ssl"].RAND_add(seed, len(seed)),
        ]

    def watch(self, source: bytes) -> None:
        """Take generators.py, and start to watch."""
        self.source = source
        for name in self.awaited.keys() & sys.modules.keys():
            self.imported(sys.modules[name])
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        """Give what the other finders do, with a loader that reports back."""
        if name in self.awaited:
            for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
                spec: Any = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
                if spec is not None:
                    if hasattr(spec.loader, "exec_module"):
                        spec.loader = ReportingLoader(spec.loader, self.imported)
                    return spec
        return None

    def imported(self, module: "Any") -> None:
        """Follow a library's generators from now on."""
        try:
            self.generators = self.generators or load(self.source)
            self.libraries.append(self.generators[self.awaited.pop(module.__name__)](module))
        except Exception:  # a module of the user's that has the same name
            return

    def reseed(self, seed: bytes) -> None:
        """Give new streams to the generators that are loaded. The others will seed themselves."""
        for reseed in self.libraries:
            try:
                reseed(seed)
            except Exception:  # it is not loaded, or is the user's
                continue


class ReportingLoader:
    """Stands for a module's loader until the module has been run."""

    def __init__(self, loader: "Any", report: "Callable[[Any], None]") -> None:
        """Take what to call then."""
        self.loader, self.report = loader, report

    def __getattr__(self, name: str) -> "Any":
        """Leave the rest to the real one."""
        return getattr(self.loader, name)

    def exec_module(self, module: "Any") -> None:
        """Run the module, which sees only its real loader."""
        module.__loader__ = module.__spec__.loader = self.loader
        self.loader.exec_module(module)
        self.report(module)


def flush_output() -> None:
    """Flush the standard streams, which a cell may have replaced with buffered ones."""
    for name in ("stdout", "stderr"):
        try:
            getattr(sys, name).flush()
        except Exception:
            continue


def trim_heap() -> None:
    """Give the kernel what malloc has free, or each checkpoint would hold the last cell's temporary arrays."""
    try:
        sys.modules["ctypes"].pythonapi["malloc_trim"](0)  # every library of arrays imports it
    except Exception:  # it is not loaded, or this is not glibc
        return


def compile_cell(text: str, name: str) -> "Tuple[Any, Any]":
    """Give the code of the statements, and that of a last expression. Either may be None."""
    # Going through a syntax tree takes longer than a short expression does. A backslash could be warned of twice.
    if "\n" not in text.rstrip() and "=" not in text and "\\" not in text:
        try:
            return None, compile(text, name, "eval")
        except SyntaxError:
            pass
    tree: Any = compile(text, name, "exec", _ast.PyCF_ONLY_AST)
    last = None
    if tree.body and isinstance(tree.body[-1], _ast.Expr):
        last = compile(_ast.Expression(tree.body.pop().value), name, "eval")
    return compile(tree, name, "exec") if tree.body else None, last


class Server:
    """Runs cells in __main__, one at a time."""

    def __init__(self, replies: int) -> None:
        """Answer on the descriptor replies."""
        self.replies = replies
        self.pid = getpid()
        self.namespace = vars(sys.modules["__main__"])
        self.count = 0
        self.running = False
        self.missed_interrupt = True  # the engine holds its interrupts until the first announcement
        self.handler = self.on_interrupt
        self.fields: List[Field] = []
        self.unlisted: List[Tuple[str, bytes]] = []  # cells that linecache has not been given
        self.presenter_source = b""
        self.presenter: Dict[str, Any] = {}
        self.trim_after = LONG_CELL

    def on_interrupt(self, *_: object) -> None:
        """Interrupt the user's code, and never the protocol."""
        if self.running or getpid() != self.pid:
            raise KeyboardInterrupt
        self.missed_interrupt = True

    def present(self, function: str, *arguments: object) -> None:
        """Call a function of present.py, and add the fields that it gives to the reply."""
        self.presenter = self.presenter or load(self.presenter_source)
        self.fields += [field(*given) for given in self.presenter[function](*arguments)]

    def display(self, *objects: object) -> None:
        """Show objects in the execution's results."""
        for shown in objects:
            self.present("displayed", shown)

    def list_cells(self) -> None:
        """Let tracebacks and inspect find the source of cells."""
        cache = getattr(sys.modules.get("linecache"), "cache", None)
        while cache is not None and self.unlisted:
            name, source = self.unlisted.pop()
            lines = [line.decode("utf-8", "replace") + "\n" for line in source.splitlines()]
            cache[name] = (len(source), None, lines, name)

    def evaluate(self, source: bytes) -> None:
        """Run a cell, and describe its last expression."""
        self.count += 1
        name = f"<cell {self.count}>"
        self.unlisted.append((name, source))
        self.list_cells()
        statements, last = compile_cell(source.decode(), name)
        if statements:
            exec(statements, self.namespace)
        value = eval(last, self.namespace) if last else None
        if value is not None:
            self.fields.append(field(b"t", repr(value)))
            if type(value).__module__ != "builtins":
                self.present("rich_value", value)

    def run(self, source: bytes) -> None:
        """Serve one request."""
        self.fields = []
        failure = None
        start = monotonic()
        try:
            try:
                self.running = True
                if self.missed_interrupt:
                    self.missed_interrupt = False
                    write(self.replies, b"S\0\0\0\0")
                self.evaluate(source)
            finally:
                self.running = False
        except BaseException as error:
            failure = error
        if _signal.getsignal(_signal.SIGINT) is not self.handler:
            _signal.signal(_signal.SIGINT, self.handler)
        flush_output()
        if getpid() != self.pid:
            self.present("leave_child", failure)
        try:
            if failure is not None:
                self.present("exception", failure, self.list_cells)
            if "matplotlib.pyplot" in sys.modules:
                self.present("open_figures")
        except BaseException as error:  # out of memory or of stack, say: the variables are still worth keeping
            self.fields.append(field(b"n", type(failure or error).__name__))
        failure = None  # its traceback holds this frame
        end = monotonic()
        if end - start > self.trim_after:
            trim_heap()
            self.trim_after = max(LONG_CELL, 10 * (monotonic() - end))
        pieces, self.fields = reply(self.fields), []
        for piece in pieces:
            unsent = memoryview(piece)
            while unsent:
                unsent = unsent[write(self.replies, unsent) :]


def serve(requests: "BufferedReader", replies: int) -> None:
    """Serve requests until the engine closes their pipe."""
    os.set_inheritable(requests.fileno(), False)
    os.set_inheritable(replies, False)
    if os.environ.get("GLIBC_TUNABLES", "").endswith(":deltabox=1"):  # ours, and not for the user's commands
        del os.environ["GLIBC_TUNABLES"]
    if sys.version_info < (3, 7):  # which fall back to ASCII where the image lacks the locale
        wrap: Any = type(sys.stdout)
        sys.stdout = wrap(sys.stdout.buffer, "utf-8", "surrogateescape", write_through=True)
        sys.stderr = wrap(sys.stderr.buffer, "utf-8", "backslashreplace", write_through=True)
    server, reseeder = Server(replies), Reseeder()
    _signal.signal(_signal.SIGINT, server.handler)
    vars(builtins)["display"] = server.display
    while True:
        try:
            if not requests.peek(1):
                return
        except BaseException:  # raised between cells by a signal handler of the user's
            os.fstat(requests.fileno())  # unless the pipe has been taken from us
            continue
        header = requests.read(5)
        payload = requests.read(int.from_bytes(header[1:], "little"))
        if header[:1] == b"C":
            server.run(payload)
        elif header[:1] == b"R":
            reseeder.reseed(payload)
        elif header[:1] == b"G":
            reseeder.watch(payload)
        else:
            server.presenter_source = payload
