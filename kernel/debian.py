"""Unpacks the source and the headers of a Debian kernel under build/. Nothing is installed."""

import fcntl
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from guest import GuestError
from guest.tools import call
from kernel import BUILD

SOURCE = "linux-source-6.12"


@contextmanager
def locked(directory: Path) -> Iterator[None]:
    directory.parent.mkdir(parents=True, exist_ok=True)
    with directory.with_name(f"{directory.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def make_once(directory: Path, fill: Callable[[Path], None]) -> Path:
    """The directory appears only when it is whole."""
    with locked(directory):
        if not directory.exists():
            with tempfile.TemporaryDirectory(dir=directory.parent) as temporary:
                staged = Path(temporary, "staged")
                staged.mkdir()
                fill(staged)
                staged.rename(directory)
    return directory


def headers(release: str) -> Path:
    """Gives the directory for `make -C`."""
    root = BUILD / release / "headers"
    name = f"linux-headers-{release}"

    def unpack(staged: Path) -> None:
        needed = re.findall(r"linux-(?:headers|kbuild)-[^\s,]+", _field(release, "Depends"))
        for package in (name, *needed):
            call("dpkg-deb", "--extract", _download(package, release), staged)
        makefile = staged / "usr/src" / name / "Makefile"
        makefile.write_text(makefile.read_text().replace("/usr/src/", f"{root}/usr/src/"))

    return make_once(root, unpack) / "usr/src" / name


def overlayfs(release: str) -> Path:
    """Gives a tree with only what the module is built from, unpatched."""
    members = ["fs/overlayfs", "fs/internal.h"]
    return make_once(BUILD / release / "original", lambda staged: unpack_source(release, staged, *members))


def unpack_source(release: str, directory: Path, *members: str) -> None:
    script = f"""dpkg-deb --fsys-tarfile "$0" | tar --extract --to-stdout ./usr/src/{SOURCE}.tar.xz |
        xz --decompress --threads=0 | tar --extract --no-same-owner --strip-components=1 "$@" """
    paths = (f"{SOURCE}/{member}" for member in members)
    call("bash", "-o", "pipefail", "-c", script, _download(SOURCE, release), *paths, cwd=directory)


def _download(package: str, release: str) -> Path:
    directory = BUILD / release / "packages"
    with locked(directory):
        directory.mkdir(exist_ok=True)
        # It keeps a file that is already there and whole.
        call("apt-get", "download", f"{package}={_field(release, 'Version')}", cwd=directory)
    return next(directory.glob(f"{package}_*.deb"))


def _field(release: str, name: str) -> str:
    package = f"linux-headers-{release}"
    try:
        record = call("apt-cache", "show", "--no-all-versions", package)
    except GuestError:
        record = ""
    found = re.search(rf"^{name}: (.+)", record, re.MULTILINE)
    if found is None:
        raise GuestError(f"apt does not know {package}: Debian keeps only its newest point release")
    return found[1]
