"""Commands, and the commonest magics. They need no IPython, and leave other magics and rarer options to ipython.py."""

import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Dict, List, Tuple

    from serve import Server

    Place = Tuple[str, int, int]  # the cell, and the lines and columns before some code

server: "Server"
present = server.part("present")
attempt, standard = present.attempt, present.standard
re = standard("re")

FIELD = re.compile(r"\{\{([^{}]*)\}\}|(?<!\$)\{([^{}]+)\}|\$\$(?=[\w{])|(?<!\\)\$([^\W\d]\w*(?:\.\w+)*)")
LONGEST_ARGUMENT = 100_000  # the kernel takes 128 KiB
GRACE = 0.2  # seconds between SIGINT and SIGKILL


class SList(list):  # type: ignore[type-arg]
    """The lines of a command's output, as in IPython."""

    s = property(" ".join)
    n = property("\n".join)
    l = property(list)  # noqa: E741

    def __getattr__(self, name: str) -> object:
        """Leave the rarer methods to IPython's."""
        if name not in ("grep", "fields", "p", "paths", "list", "nlstr", "spstr"):
            raise AttributeError(f"'SList' object has no attribute {name!r}")
        ipython(f"SList.{name}")
        return getattr(standard("IPython.utils.text").SList(self), name)


def ipython(what: str) -> "Any":
    """Give ipython.py, or say what is missing."""
    try:
        standard("IPython")
    except ModuleNotFoundError as error:
        if error.name != "IPython":
            raise
        advice = f"{what} needs IPython, which this Python lacks: install it with `%pip install ipython`"
        raise ModuleNotFoundError(advice, name="IPython") from None
    return server.part("ipython")


def caller() -> "Any":
    """Find the frame of the user's code."""
    frame: Any = sys._getframe()
    while frame.f_back and str(frame.f_globals.get("__name__")).partition(".")[0] in (__name__, "IPython"):
        frame = frame.f_back
    return frame


def expand(text: str) -> str:
    """Fill in {expression} and $variable. What is not Python's stays, such as $HOME, {1..3} and awk's programs."""
    scope = dict(server.namespace)
    scope.update(caller().f_locals)

    def fill(field: "Any") -> str:
        escaped, expression, variable = field.groups()
        if escaped is not None:
            return "{" + str(escaped) + "}"
        if expression:
            filled = evaluate(expression, scope)
            return str(field.group()) if filled is None else filled
        if variable is None:
            return "$"
        name, *attributes = variable.split(".")
        if name not in scope or re.sub(r'"[^"]*"', "", text[: field.start()]).count("'") % 2:
            return str(field.group())
        value = scope[name]
        while attributes and hasattr(value, attributes[0]) and not callable(getattr(value, attributes[0])):
            value = getattr(value, attributes.pop(0))
        return ".".join([str(value), *attributes])

    return str(FIELD.sub(fill, text))


def evaluate(field: str, scope: "Dict[str, Any]") -> "str | None":
    """Format what stood between braces, if it is meant for Python."""
    ast = standard("ast")
    try:
        tree = ast.parse("f'''{" + field + "}'''", mode="eval")
        value = (getattr(tree.body, "values", None) or [tree.body])[-1].value
        names = {node.id for node in ast.walk(value) if isinstance(node, ast.Name)} - scope.keys()
        kind = type(value).__name__
        if kind in ("Tuple", "Constant", "Num", "Str") or (kind == "Name" and names) or names & {"print", "exit"}:
            return None
        return str(eval(compile(tree, "<command>", "eval"), scope))
    except Exception:
        return None


def shell() -> str:
    """Choose bash, for which notebooks are written, if there is one."""
    return str(standard("shutil").which("bash") or "/bin/sh")


def is_redirected(stream: "Any", descriptor: int) -> bool:
    """Tell whether something such as %%capture has taken a standard stream."""
    return bool(attempt(getattr(stream, "fileno", tuple)) != descriptor)


def run(program: str, script: str, keep: bool = False) -> "Tuple[int, str]":
    """Run a shell's script, and give its exit code, and its output if that is to be kept."""
    encoded = script.encode("utf-8", "surrogateescape")
    if len(encoded) > LONGEST_ARGUMENT:
        with standard("tempfile").NamedTemporaryFile() as file:
            file.write(encoded)
            file.flush()
            return run(program, ". " + standard("shlex").quote(file.name), keep)
    subprocess, streams = standard("subprocess"), (sys.stdout, sys.stderr)
    out, err = (subprocess.PIPE if is_redirected(*pair) else None for pair in zip(streams, (1, 2)))
    if keep:
        out, err = subprocess.PIPE, subprocess.STDOUT
    for stream in streams:
        attempt(getattr(stream, "flush", tuple))
    command = [program, "-c", encoded]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=out, stderr=err, start_new_session=True) as process:
        try:
            printed = [(data or b"").decode("utf-8", "replace") for data in process.communicate()]
        except BaseException as error:
            stop(process)
            raise error.with_traceback(None) from None
    for stream, text in zip(streams, () if keep else printed):
        if text:
            stream.write(text)
    return process.returncode, printed[0]


def stop(process: "Any") -> None:
    """End a command, with all that it has started."""
    signal = standard("signal")
    attempt(lambda: os.killpg(process.pid, signal.SIGINT))
    attempt(lambda: process.wait(GRACE))
    attempt(lambda: os.killpg(process.pid, signal.SIGKILL))
    process.wait()


def system(command: str) -> None:
    """Run `!command`."""
    server.namespace["_exit_code"] = run(shell(), expand(command))[0]


def capture(command: str) -> SList:
    """Run `lines = !command`."""
    server.namespace["_exit_code"], output = run(shell(), expand(command), keep=True)
    return SList(output.splitlines())


def line_magic(name: str, line: str, place: "Place") -> object:
    """Run `%name line`."""
    if name == "matplotlib":  # figures are always shown inline
        return None
    if name == "time" and not line.startswith("--"):
        return timed(line, place)
    if name in LINE_MAGICS and (name == "pip" or not re.match(r"-\S", line)):
        return LINE_MAGICS[name](expand(line).strip())
    return ipython("%" + name).run_magic(caller(), name, line)


def cell_magic(name: str, line: str, body: str, place: "Place") -> object:
    """Run a cell that starts with `%%name line`."""
    if name == "time" and not line:
        return timed(body, place)
    if name in ("bash", "sh") and not line:
        status = run(name, body)[0]
        if status:
            raise standard("subprocess").CalledProcessError(status, "%%" + name)
        return None
    if name == "writefile":
        write_file(standard("shlex").split(expand(line)), body)
        return None
    return ipython("%%" + name).run_magic(caller(), name, line, body)


class Timer:
    """Prints what its block took."""

    def __enter__(self) -> None:
        """Start."""
        self.start = self.read()

    def __exit__(self, *_: object) -> None:
        """Print, in IPython's words."""
        user, kernel, wall = (now - then for now, then in zip(self.read(), self.start))
        print(f"CPU times: user {duration(user)}, sys: {duration(kernel)}, total: {duration(user + kernel)}")
        print(f"Wall time: {duration(wall)}")

    @staticmethod
    def read() -> "Tuple[float, ...]":
        """Read the clocks."""
        return (*standard("resource").getrusage(0)[:2], time.perf_counter())


def duration(seconds: float) -> str:
    """Write a time with three digits."""
    for unit, scale in (("\u03bcs", 1e6), ("ms", 1e3), ("s", 1)):
        if seconds * scale < 999.5:
            return f"{seconds * scale:.3g} {unit}"
    return f"{seconds:.0f} s"


def timed(code: str, place: "Place") -> object:
    """Run %time or %%time."""
    notebook = server.part("notebook")
    compiled = notebook.compile_cell("\n" * place[1] + code, place[0], place[2])
    with Timer():
        return notebook.finish(*compiled, caller().f_locals)


async def time_awaited(code: str, place: "Place") -> object:
    """Run a %time that awaits."""
    notebook = server.part("notebook")
    codes, _ = notebook.compile_cell("\n" * place[1] + code, place[0], place[2])
    with Timer():
        return notebook.outcome(*await notebook.run(codes, caller().f_locals))


def pip(line: str) -> None:
    """Run this Python's pip, or else the one on the PATH."""
    has_pip = standard("importlib.util").find_spec("pip")
    program = standard("shlex").quote(sys.executable) + " -m pip" if has_pip else "pip"
    server.namespace["_exit_code"] = run(shell(), f"{program} {line}")[0]


def change_directory(line: str) -> None:
    """Run %cd. A name with spaces needs no quotes."""
    path = line if os.path.isdir(line) else " ".join(standard("shlex").split(line))
    before = attempt(os.getcwd) or "/"
    os.chdir(os.environ.get("OLDPWD", ".") if path == "-" else os.path.expanduser(path or "~"))
    os.environ.update(OLDPWD=before, PWD=os.getcwd())
    print(os.getcwd())


def environment(line: str) -> object:
    """Run %env, which lists, gets or sets."""
    if not line:
        return dict(os.environ)
    name, *value = re.split(r"\s*=\s*|\s+", line, maxsplit=1)
    if not value:
        return os.environ[name]
    os.environ[name] = value[0]
    print(f"env: {name}={value[0]}")
    return None


def write_file(words: "List[str]", body: str) -> None:
    """Run %%writefile."""
    paths = [word for word in words if word not in ("-a", "--append")]
    if len(paths) != 1:
        raise ValueError("%%writefile takes one path, and -a to append to it")
    path, append = os.path.expanduser(paths[0]), paths != words
    verb = "Writing" if not os.path.exists(path) else "Appending to" if append else "Overwriting"
    with open(path, "a" if append else "w", encoding="utf-8") as file:
        file.write(body)
    print(verb, path)


LINE_MAGICS: "Dict[str, Callable[[str], object]]" = {
    "pip": pip,
    "cd": change_directory,
    "pwd": lambda _: os.getcwd(),
    "env": environment,
}
