"""The request loop of a sandbox's interpreter. interpreter.go describes the frames.

This is compiled at each start, and each page that a request writes is a copy-on-write fault after a
rollback. So it imports only what is built in, and leaves all that it can to the other files, its parts.
"""

import _ast
import _signal  # type: ignore[import-not-found]
import builtins
import os
import sys
from os import getpid, stat, write  # bound now: a cell may leave them mocked
from time import monotonic, time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from io import BufferedReader
    from typing import Any, Callable, Dict, List, Tuple

    Field = Tuple[bytes, bytes]

MAX_REPLY = 1 << 30, b"1 GiB"  # MaxSource in interpreter.go
PIPE_SIZE = 1 << 16
LONG_CELL = 0.01  # seconds


def field(kind: bytes, payload: "str | bytes") -> "Field":
    """Encode one field of a reply."""
    return kind, payload.encode("utf-8", "backslashreplace") if isinstance(payload, str) else payload


def reply(fields: "List[Field]", limit: "Tuple[int, bytes]" = MAX_REPLY) -> "List[bytes]":
    """Frame a reply, in pieces: a small one is one write, and a large one is not copied."""
    pieces, size = [b""], 0
    for kind, payload in fields:
        size += 5 + len(payload) if kind else len(payload)  # with no kind, it is bytes that frame themselves
        if size > limit[0]:
            value = b"the code has run, but its value, displays and error take more than %s: write them to a file"
            value %= limit[1]
            return reply([(b"n", b"TooLarge"), (b"v", value), (b"b", b"TooLarge: " + value + b"\n")])
        pieces += (kind and kind + len(payload).to_bytes(4, "little"), payload)
    pieces[0] = b"D" + size.to_bytes(4, "little")
    return [b"".join(pieces)] if size < PIPE_SIZE else pieces


class Finder:
    """Sees each import, so that packages.py can take in new packages, and imports.py adapt some libraries."""

    def __init__(self, server: "Server") -> None:
        """Start to watch."""
        self.server = server
        self.sites: List[str] = []
        self.checked = time() - 1  # the site module read them a moment ago
        self.awaited = {
            "random": ("generators", "watch_random"),
            "numpy.random": ("generators", "watch_numpy"),
            "torch": ("generators", "watch_torch"),
            "matplotlib.pyplot": ("displays", "adapt_pyplot"),
            "IPython.core.display": ("displays", "adapt_ipython"),
            "IPython.core.display_functions": ("displays", "adapt_ipython"),
        }

    def installed(self) -> bool:
        """Tell whether a directory of packages has changed lately."""
        if not self.sites:
            site: Any = sys.modules.get("site")
            self.sites += [site.USER_SITE] if getattr(site, "ENABLE_USER_SITE", False) else []
            self.sites += getattr(site, "getsitepackages", list)()
        for directory in self.sites:
            try:
                if stat(directory).st_mtime > self.checked:
                    return True
            except OSError:
                continue
        return False

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        """Leave nearly all to the other finders. The path is a list inside any package but a namespace."""
        changed = type(path) is not list and self.installed()
        if changed or name in self.awaited:
            return self.server.part("imports").find_spec(self, changed, name, path, target)
        return None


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
        try:
            self.workspace = os.getcwd()
        except OSError:  # it has been removed
            self.workspace = ""
        self.count = 0
        self.running = False
        self.missed_interrupt = True  # the engine holds its interrupts until the first announcement
        self.handler = self.on_interrupt
        self.fields: List[Field] = []
        self.unlisted: List[Tuple[str, bytes]] = []  # cells that linecache has not been given
        self.sources: Dict[str, bytes] = {}
        self.parts: Dict[str, Any] = {}
        self.idle: Callable[[BufferedReader], None] | None = None
        self.reseeders: List[Callable[[bytes], None]] = [
            lambda seed: sys.modules["random"].seed(seed),  # noqa: PLW0108
            lambda seed: sys.modules["numpy.random"].seed(list(seed)),
            # OpenSSL notices a fork by its PID, which is the same in every restore.
            lambda seed: sys.modules["_ssl"].RAND_add(seed, len(seed)),
        ]
        self.trim_after = LONG_CELL
        self.max_reply = MAX_REPLY

    def on_interrupt(self, *_: object) -> None:
        """Interrupt the user's code, and never the protocol."""
        if self.running or getpid() != self.pid:
            raise KeyboardInterrupt
        self.missed_interrupt = True

    def part(self, name: str) -> "Any":
        """Give one of the other files, which is compiled at its first use."""
        if name not in self.parts:
            module = type(sys)(__name__)
            vars(module)["server"] = self
            exec(self.sources[name], vars(module))
            self.parts[name] = module
        return self.parts[name]

    def present(self, function: str, *arguments: object) -> None:
        """Call a function of present.py, and add the fields that it gives to the reply."""
        self.fields += [field(*given) for given in getattr(self.part("present"), function)(*arguments)]

    def display(self, *objects: object, **options: object) -> object:
        """Show objects in the execution's results."""
        return self.part("displays").display(*objects, **options)

    def reseed(self, seed: bytes) -> None:
        """Give a fork's generators new streams. Those that are not loaded will seed themselves."""
        for reseed in self.reseeders:
            try:
                reseed(seed)
            except Exception:  # it is not loaded, or is the user's
                continue

    def list_cells(self) -> None:
        """Let tracebacks and inspect find the source of cells."""
        cache = getattr(sys.modules.get("linecache"), "cache", None)
        while cache is not None and self.unlisted:
            name, source = self.unlisted.pop()
            lines = [line.decode("utf-8", "replace") + "\n" for line in source.splitlines()]
            cache[name] = (len(source), None, lines, name)

    def execute(self, text: str, name: str) -> object:
        """Run code, and give the value of its last expression."""
        try:
            codes = None if "create_task" in text else compile_cell(text, name)  # which may need the event loop
        except SyntaxError:
            codes = None
        if codes is None:
            return self.part("notebook").execute(text, name)
        if codes[0]:
            exec(codes[0], self.namespace)
        return eval(codes[1], self.namespace) if codes[1] else None

    def value_of(self, source: bytes) -> object:
        """Run a cell under the next number."""
        self.count += 1
        name = f"<cell {self.count}>"
        self.unlisted.append((name, source))
        self.list_cells()
        return self.execute(source.decode(), name)

    def evaluate(self, source: bytes) -> None:
        """Run a cell, and describe its last expression."""
        value = self.value_of(source)
        if value is not None:
            self.fields.append(field(b"t", repr(value)))
            if type(value).__module__ != "builtins":
                self.present("rich_value", value)

    def run(self, action: "Callable[[Any], None]", request: object) -> None:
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
                action(request)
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
        pieces, self.fields = reply(self.fields, self.max_reply), []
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
    server = Server(replies)
    finder = Finder(server)
    _signal.signal(_signal.SIGINT, server.handler)
    vars(builtins)["display"] = server.display
    while True:
        try:
            if server.idle:
                server.idle(requests)
            if not requests.peek(1):
                return
        except BaseException:  # raised between cells by a signal handler or a task of the user's
            os.fstat(requests.fileno())  # unless the pipe has been taken from us
            continue
        header = requests.read(5)
        kind, size = header[:1], int.from_bytes(header[1:], "little")
        if kind == b"C":
            server.run(server.evaluate, requests.read(size))
        elif kind == b"R":
            server.reseed(requests.read(size))
        elif kind == b"P":
            name = requests.readline()
            server.sources[name.decode().strip()] = requests.read(size - len(name))
        elif kind == b"W":
            for loaded in finder.awaited.keys() & sys.modules.keys():
                server.part("imports").adapt(finder, sys.modules[loaded])
            sys.meta_path.insert(0, finder)
        elif kind in b"NLEK":
            server.part("named").serve(finder, kind, requests.read(size))
        else:
            server.part("variables").serve(requests, kind, size)
