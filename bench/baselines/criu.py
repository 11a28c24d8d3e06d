"""CRIU, built from Debian's source package, saving and restoring a like process."""

import contextlib
import os
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from ..machine import CACHE, Unavailable, command, require_root
from .bare import BareProcess

VERSION = "4.2.1"  # older ones do not work on the newest kernels
_BUILD_NEEDS = [
    "libprotobuf-dev", "libprotobuf-c-dev", "protobuf-c-compiler", "protobuf-compiler", "libnl-3-dev",
    "libnl-route-3-dev", "libnet1-dev", "libcap-dev", "uuid-dev", "pkg-config",
]  # fmt: skip
_OPTIONS = ["--manage-cgroups=ignore", "--network-lock", "skip"]


def program() -> Path:
    require_root(_BUILD_NEEDS)
    built = CACHE / f"criu-{VERSION}"
    if not built.exists():
        print(f"building CRIU {VERSION}", flush=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as directory:
            command("tar", "-x", "--strip-components=1", "-f", _download(Path(directory)), cwd=directory)
            command("make", f"-j{os.cpu_count()}", "WERROR=0", "criu", cwd=directory)
            Path(directory, "criu", "criu").rename(built)
    return built


def _download(directory: Path) -> Path:
    """Asks the machine's own Debian mirror, with lists that are kept apart from the machine's."""
    mirrors = command("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian").split()
    if not mirrors:
        raise Unavailable("apt has no Debian mirror")
    (directory / "apt/lists/partial").mkdir(parents=True)
    (directory / "apt/source.list").write_text(f"deb-src {mirrors[0]} unstable main\n")
    places = {
        "Etc::SourceList": "source.list",
        "Etc::SourceParts": "lists/partial",
        "State::Lists": "lists",
        "Cache": "",
    }
    apt = ["apt-get", *(f"-oDir::{name}={directory}/apt/{place}" for name, place in places.items())]
    command(*apt, "update")
    for line in command(*apt, "source", "--print-uris", "criu").splitlines():
        if f" criu_{VERSION}.orig.tar.xz " in line:
            address, name, _, checksum = line.split()
            command("/usr/lib/apt/apt-helper", "download-file", address.strip("'"), directory / name, checksum)
            return directory / name
    raise Unavailable(f"Debian unstable no longer has CRIU {VERSION}")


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
