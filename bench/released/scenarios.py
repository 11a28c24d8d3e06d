"""What is compared. A scenario sets up in a store and an empty directory, and then yields each round's figures."""

import dataclasses
import functools
import itertools
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import deltabox

from ..harness import Operation, ask
from ..machine import command
from ..workloads import heap

Rounds = Iterator[dict[str, float]]
PROGRAMS = Path(__file__).parent / "programs"


@dataclasses.dataclass(frozen=True)
class Scenario:
    title: str
    rounds: Callable[[deltabox.Store, Path], Rounds]
    target: float | None
    unit: str = "ms"
    tool: str = "bash"

    def lack(self) -> str | None:
        return None if shutil.which(self.tool) else f"{self.tool} is not installed"


def milliseconds(box: deltabox.Sandbox, line: str) -> float:
    start = time.perf_counter()
    result = box.run(line, timeout=600)
    if not result.ok:
        raise RuntimeError(f"{line}: {result}")
    return (time.perf_counter() - start) * 1000


def fresh_command(line: str, prepare: str, store: deltabox.Store, directory: Path) -> Rounds:
    """In a sandbox that never had a checkpoint, and as the first command after a rollback.

    The new sandbox's files are imported, and the other's were made inside and checkpointed.
    """
    with deltabox.Sandbox(store=store) as used:
        milliseconds(used, f"{prepare}\n{line}")
        used.files.download(".", directory / "workspace")
        start = used.checkpoint()
        with deltabox.Sandbox(directory / "workspace", store=store) as new:
            while True:
                figures = {"new sandbox": milliseconds(new, line)}
                used.rollback(start)
                store.settle()
                yield figures | {"after a rollback": milliseconds(used, line)}


def repository(files: int) -> str:
    """The files are older than the index, or git would read them all however it found them."""
    return f"""
        set -e
        for ((n = 0; n < {files}; n++)); do
            ((n % 30)) || mkdir $((n / 30))
            echo $n >$((n / 30))/$n
        done
        touch -d yesterday */*
        git init -q && git add . && git -c user.name=a -c user.email=a@b commit -qm first
    """


def stat_calls(build: Callable[[Path], str], store: deltabox.Store, directory: Path) -> Rounds:
    """`build` gives a command that answers each line with the microseconds that a stat of its argument takes."""
    line = build(directory)
    (directory / "imported").touch()
    with deltabox.Sandbox(directory, store=store) as box:
        box.files.write("made", "")
        processes = [box.start(f"exec {line} {name}") for name in ("imported", "made")]

        def figure(process: deltabox.Process) -> float:
            process.send("\n")
            return float(process.read(60))

        for process in processes:
            figure(process)
        start = box.checkpoint()
        while True:
            box.rollback(start)
            store.settle()
            yield {"an imported file": figure(processes[0]), "a file made inside": figure(processes[1])}


def with_gcc(*options: str) -> Callable[[Path], str]:
    def build(directory: Path) -> str:
        command("gcc", "-O2", *options, "-o", directory / "stat", PROGRAMS / "stat.c")
        return "./stat"

    return build


def with_go(directory: Path) -> str:
    build = ["go", "build", "-trimpath", "-buildvcs=false", "-o", directory / "stat", "stat.go"]
    command(*build, cwd=PROGRAMS, env=os.environ | {"CGO_ENABLED": "0"})
    return "./stat"


def with_node(directory: Path) -> str:
    shutil.copy(PROGRAMS / "stat.js", directory)
    return "node stat.js"


def checkpoint_and_rollback(setup: str, store: deltabox.Store, directory: Path, step: str = "") -> Rounds:
    """Each until the interpreter's next answer. The newest eight checkpoints are held."""
    with deltabox.Sandbox(store=store) as box:
        ask(box, f"{heap(1)}\n{setup}")
        held = [box.checkpoint()]
        for n in itertools.count(1):
            checkpoint, rollback = Operation(), Operation()
            ask(box, f"step({n})\n{step}")
            store.settle()
            held.append(checkpoint.checkpoint(box, counter=n))
            ask(box, f"step(0)\n{step}")
            store.settle()
            rollback.rollback(box, held[-1], counter=n)
            if len(held) > 8:
                held.pop(0).release()
            yield {"checkpoint": checkpoint.answered[0], "rollback": rollback.answered[0]}


WRITE_FILES = """
for number in range(1000):
    with open(f"written-{number}", "w") as file:
        file.write(str(counter) * 100)
"""
LINKS = """
import os
os.mkdir("cache"), os.mkdir("installed")
for number in range(5000):
    with open(f"cache/{number}", "w") as file:
        file.write(str(number) * 100)
    os.link(f"cache/{number}", f"installed/{number}")
"""


def child(source: str) -> str:
    """Starts another Python that runs the source, and then waits."""
    arguments = [sys.executable, "-c", f"{source}\nprint(flush=True)\ninput()"]
    return f"""
import subprocess
child = subprocess.Popen({arguments!r}, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
assert child.stdout.readline()
"""


SERVER = child("import socket; server = socket.socket(socket.AF_UNIX); server.bind('server.sock'); server.listen()")

# A copy of mpmath, with some of its own tests. pytest's plugins would take longer to import than they do to run.
COPY_SUITE = f"cp -r $({sys.executable} -c 'import mpmath; print(*mpmath.__path__)') ."
SUITE = (
    f"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {sys.executable} -m pytest -q"
    " mpmath/tests/test_{basic_ops,bitwise,power,special,str,trig}.py"
)


def commands(title: str, line: str, prepare: str = "", tool: str = "bash") -> Scenario:
    return Scenario(title, functools.partial(fresh_command, line, prepare), 1.1, tool=tool)


def stats(title: str, build: Callable[[Path], str], tool: str, target: float | None = None) -> Scenario:
    return Scenario(f"`stat` after a rollback, {title}", functools.partial(stat_calls, build), target, "µs", tool)


def states(title: str, setup: str = "", step: str = "") -> Scenario:
    return Scenario(title, functools.partial(checkpoint_and_rollback, setup, step=step), 1)


SCENARIOS = {
    "git": commands("`git status`, 3,000 files", "git status", repository(3000), "git"),
    "git-tiny": commands("`git status`, 3 files", "git status", repository(3), "git"),
    "empty": commands("An empty command", ":"),
    "exec": commands("100 times `/bin/true`", "for n in {1..100}; do /bin/true; done"),
    "python": commands("`python -c pass`", f"{sys.executable} -c pass"),
    "suite": commands("A test suite", SUITE, COPY_SUITE),
    "rewrite": commands("Appending to 1,000 files", "for name in */*; do echo >>$name; done", repository(1000), "git"),
    "remove": commands(
        "`rm -r` and `cp -r` of 1,000 files",
        "cp -r a b && rm -r a && mv b a",
        f"mkdir a; cd a; {repository(1000)} cd ..",
        "git",
    ),
    "stat-libc": stats("C with libc", with_gcc(), "gcc", target=2),
    "stat-go": stats("static Go", with_go, "go"),
    "stat-node": stats("Node", with_node, "node"),
    "stat-raw": stats("static C with its own `syscall`", with_gcc("-static", "-DRAW"), "gcc"),
    "step": states("A small step"),
    "files": states("A step that writes 1,000 files", step=WRITE_FILES),
    "links": states("With 5,000 hard links", LINKS),
    "socket": states("With a server on a Unix socket", SERVER),
    "heavy": states("With a process of 100 MiB, started inside", child(heap(100))),
}
