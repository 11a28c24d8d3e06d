"""CRIU, built from Debian's source package, saving and restoring a like process."""

import contextlib
import os
import re
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from ..machine import Unavailable, command, require_root
from .bare import BareProcess

_ROOT = Path(__file__).parents[2]
_RECIPE = _ROOT / ".ci" / "criu"
VERSION = re.findall(r"^version=(.*)", _RECIPE.read_text(), re.MULTILINE)[0]
_OPTIONS = ["--manage-cgroups=ignore", "--network-lock", "skip"]


def program() -> Path:
    """The CRIU that the tests use too, built if it is not there."""
    require_root([])
    try:
        command("bash", _RECIPE)
    except RuntimeError as error:
        raise Unavailable(f"CRIU {VERSION} could not be built: {error}") from None
    return _ROOT / "build" / "criu" / "criu"


class Dumped(contextlib.ExitStack):
    """A process that CRIU can dump and restore. Its images are on tmpfs, and it has a PID namespace of its own."""

    def __init__(self, setup: str, directory: Path) -> None:
        super().__init__()
        self._criu = program()
        self._images = Path(self.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm")))
        launcher = ["unshare", "--pid", "--fork", "--kill-child", "setsid"]
        self._process = self.enter_context(BareProcess(setup, directory, launcher=launcher, stderr=subprocess.DEVNULL))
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

    def counter(self) -> int:
        return self._process.ask("counter")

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
