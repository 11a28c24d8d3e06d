"""Makes the guest's scratch disk, which is its root: mount points for this machine's files, and the command."""

import os
import shlex
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from guest import CHECKOUT
from guest.kernel import Kernel
from guest.tools import call, find

SIZE = "8G"  # the file is sparse
SYSTEM = [Path("/", name) for name in ("usr", "etc", "opt", "bin", "sbin", "lib", "lib64")]
EMPTY = ["dev", "guest", "home", "host", "mnt", "proc", "root", "run", "sys", "var"]


def make(work: Path, kernel: Kernel, command: Sequence[str]) -> Path:
    tree = work / "root"
    for name in EMPTY:
        (tree / name).mkdir(parents=True)
    for name in ("tmp", "var/tmp"):
        (tree / name).mkdir()
        (tree / name).chmod(0o1777)
    (tree / "guest/shown").write_text("".join(f"{directory}\n" for directory in _place_host_files(tree)))
    shutil.copy(Path(__file__).with_name("supervise"), tree / "guest")
    _write_script(tree / "guest/modprobe", f'exec {shlex.join([find("modprobe"), f"--dirname={kernel.root}"])} "$@"')
    go = [str(Path(found).parent)] if (found := shutil.which("go")) else []
    path = ":".join(["/guest", str(Path(sys.executable).parent), "/usr/local/bin", "/usr/sbin", "/usr/bin", *go])
    start = ["env", "--ignore-environment", f"--chdir={CHECKOUT}", f"PATH={path}", "HOME=/root", "LANG=C.UTF-8"]
    if "CI" in os.environ:  # the tests read it, to fail rather than skip
        start.append(f"CI={os.environ['CI']}")
    _write_script(tree / "guest/command", f"exec {shlex.join([*start, *command])}")
    image = work / "scratch.ext4"
    # A new sparse file reads as zeros, which spares the guest's kernel from writing them.
    call("mkfs.ext4", "-q", "-E", "assume_storage_prezeroed=1,root_owner=0:0", "-d", tree, image, SIZE)
    return image


def _place_host_files(tree: Path) -> list[Path]:
    """Gives the directories to mount. Their parents are made anew, so every user can reach a Python in root's home."""
    shown: list[Path] = []
    for path in [*SYSTEM, *sorted(CHECKOUT.iterdir()), Path(sys.base_prefix), Path(sys.prefix)]:
        place = tree / path.relative_to("/")
        if not path.exists() or any(path.is_relative_to(other) for other in shown):
            continue
        place.parent.mkdir(parents=True, exist_ok=True)
        if path in SYSTEM and path.is_symlink():
            place.symlink_to(os.readlink(path))
        elif path.is_dir():
            place.mkdir(exist_ok=True)
            shown.append(path)
        else:
            shutil.copy(path, place)
    return shown


def _write_script(path: Path, line: str) -> None:
    path.write_text(f"#!/bin/sh\n{line}\n")
    path.chmod(0o755)
