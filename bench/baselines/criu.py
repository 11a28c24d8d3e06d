"""CRIU, built from Debian's source package, saving and restoring a like process."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from ..harness import Bench, Samples
from ..machine import PYTHON, ROOT, Unavailable, command, require_root
from .bare import BareProcess, copy

_RECIPE = ROOT / ".ci" / "criu"
VERSION = re.findall(r"^version=(.*)", _RECIPE.read_text(), re.MULTILINE)[0]
_OPTIONS = ["--manage-cgroups=ignore", "--network-lock", "skip"]


def program() -> Path:
    """The CRIU that the tests use too, built if it is not there."""
    require_root([])
    if named := os.environ.get("DELTABOX_CRIU"):
        return Path(named)
    try:
        command("bash", _RECIPE)
    except RuntimeError as error:
        raise Unavailable(f"CRIU {VERSION} could not be built: {error}") from None
    return ROOT / "build" / "criu" / "criu"


def measure(bench: Bench, setup: str, *, rounds: int, workspace: Path | None = None, check: str = "True") -> dict:
    """Root's part: the samples of each kind of dump and restore. With a workspace, each is also done beside a copy."""
    directory = copy(workspace, bench.directory()) if workspace else bench.directory()
    times = defaultdict(Samples)

    def timed(kind: str, copying: bool, work: Callable[[], None]) -> None:
        target = bench.directory()
        with times[kind.format(" plus copy" * copying)].timing():
            copied = pool.submit(copy, directory, target) if copying else None
            work()
            assert process.ask("counter") == 0
            if copied:
                copied.result()
        assert process.ask(check)
        shutil.rmtree(target)

    with Dumped(setup, directory) as process, ThreadPoolExecutor(1) as pool:
        ways = (False, True) if workspace else (False,)
        for copying in ways:
            for _ in bench.rounds(rounds):
                timed("dump{}", copying, lambda: process.dump(leave_running=True))
        process.dump(leave_running=False)
        for copying in ways:
            for lazy in (False, True):
                for _ in bench.rounds(rounds):
                    with process.ready_to_restore(lazy=lazy):
                        timed("restore{}" + ", lazy pages" * lazy, copying, partial(process.restore, lazy=lazy))
    return times


class Baseline(dict[str, Samples]):
    def best(self, kind: str) -> float:
        """The better median of eager and lazy pages."""
        return min(samples.p50 for name, samples in self.items() if name.partition(",")[0] == kind)


def reported(bench: Bench, title: str) -> Baseline:
    """Puts what root measured into the findings. It is empty if CRIU was not run."""
    times = bench.from_root(f"{title}: against CRIU") or {}
    baseline = Baseline({kind: Samples(samples) for kind, samples in times.items()})
    for kind, samples in baseline.items():
        bench.timing(f"{title}: CRIU {VERSION} {kind}", samples)
    return baseline


class Dumped(contextlib.ExitStack):
    """A process that CRIU can dump and restore. Its images are on tmpfs, and it has a PID namespace of its own."""

    def __init__(self, setup: str, directory: Path) -> None:
        super().__init__()
        self._criu = program()
        self._images = Path(self.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm")))
        python = ["unshare", "--pid", "--fork", "--kill-child", "setsid", PYTHON]
        self._process = self.enter_context(BareProcess(setup, directory, python=python, stderr=subprocess.DEVNULL))
        self._pid = int(command("pgrep", "--parent", self._process.pid))
        # Each restored process gets the same two pipes.
        self._pipes = []
        self._inherit = []
        for number, flags in enumerate((os.O_RDONLY, os.O_WRONLY)):
            path = f"/proc/{self._pid}/fd/{number}"
            self._pipes.append(os.open(path, flags))
            self.callback(os.close, self._pipes[-1])
            self._inherit += ["--inherit-fd", f"fd[{self._pipes[-1]}]:{os.readlink(path)}"]

    def dump(self, *, leave_running: bool) -> None:
        self._run("dump", "--tree", self._pid, *["--leave-running"] * leave_running)

    def ask(self, expression: str) -> object:
        return self._process.ask(expression)

    @contextlib.contextmanager
    def ready_to_restore(self, *, lazy: bool) -> Iterator[None]:
        """Does outside the timed part what can be done there: starts the page server, and cleans up."""
        pid_file = self._images / "restored.pid"
        server = self._start_page_server() if lazy else None
        try:
            yield
        finally:
            if pid_file.exists():
                restored = int(pid_file.read_text())
                pid_file.unlink()
                os.kill(restored, signal.SIGKILL)
                os.waitpid(restored, 0)
            if server:
                server.kill()
                server.wait()

    def restore(self, *, lazy: bool) -> None:
        """As a sibling of CRIU's, so that it is this program's own child."""
        options = ["--restore-detached", "--restore-sibling", "--pidfile", self._images / "restored.pid"]
        self._run("restore", *options, *self._inherit, *["--lazy-pages"] * lazy)

    def _start_page_server(self) -> subprocess.Popen:
        ready, status = os.pipe()
        arguments = [self._criu, "lazy-pages", "--images-dir", self._images, "--status-fd", str(status)]
        server = subprocess.Popen(arguments, pass_fds=[status], stderr=subprocess.DEVNULL)
        os.close(status)
        with open(ready, "rb", buffering=0) as answer:
            if not answer.read(1):
                server.wait()
                raise Unavailable("CRIU's page server did not start")
        return server

    def _run(self, *arguments: object) -> None:
        command(self._criu, *arguments, "--images-dir", self._images, *_OPTIONS, pass_fds=self._pipes)
