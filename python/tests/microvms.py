"""What runs the tests' microVMs: Firecracker, or golib/microvm/standin, which runs the real agent in no machine."""

import contextlib
import os
import shutil
import subprocess
from pathlib import Path

import pytest

import deltabox
from deltabox._raw.library import HELPER
from skips import by_design
from support import live_processes

KINDS = ("stand-in", "firecracker")
EMPTY_BASE = "host-" + 64 * "0"


def set_up_stand_in(directory):
    """The test guest has no time to compile it, and is given one."""
    program = directory / "standin"
    if built := os.environ.get("DELTABOX_TEST_STANDIN"):
        shutil.copy(built, program)
    else:
        command = ["go", "build", "-trimpath", "-buildvcs=false", "-o", program, "./golib/microvm/standin"]
        subprocess.run(command, cwd=Path(__file__).parents[2], env=os.environ | {"CGO_ENABLED": "0"}, check=True)
    (directory / HELPER.name).symlink_to(HELPER)
    for name in ("vmlinux", "blank.xfs", f"{EMPTY_BASE}.ext4"):
        (directory / name).touch()
    return directory


@contextlib.contextmanager
def using(kind, request):
    with pytest.MonkeyPatch.context() as patch:
        if kind == "stand-in":
            directory = request.getfixturevalue("stand_in")
            patch.setenv("DELTABOX_FIRECRACKER", str(directory / "standin"))
            patch.setenv("DELTABOX_JAILER", "none")
            patch.setenv("DELTABOX_GUEST", str(directory))
            patch.setattr(deltabox._sandbox, "base_for", lambda *arguments: EMPTY_BASE)
        elif not shutil.which(os.environ.get("DELTABOX_FIRECRACKER") or "firecracker"):
            pytest.skip(by_design("there is no Firecracker on PATH or in DELTABOX_FIRECRACKER"))
        elif not os.environ.get("DELTABOX_GUEST"):
            pytest.skip(by_design("DELTABOX_GUEST names no guest: `make test-firecracker` builds one"))
        yield


def monitors():
    """The pids of this program's monitors, of which each machine has one."""
    found = set()
    for (pid, _), parent in live_processes().items():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            if parent == os.getpid() and Path(f"/proc/{pid}/cmdline").read_bytes() == b"deltabox-vm\0monitor\0":
                found.add(pid)
    return found
