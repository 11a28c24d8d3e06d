"""Runs a command in the guest, with the patched overlayfs loaded and two scratch disks mounted."""

import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from guest import machine
from guest.tools import call
from kernel import BUILD, HERE
from kernel.build import Built

DISK_BYTES = 8 << 30  # the files are sparse


def run(built: Built, command: Sequence[str], *, timeout: float, cpus: int) -> int:
    with tempfile.TemporaryDirectory(dir=BUILD, prefix="run-") as temporary:
        work = Path(temporary)
        ext4, xfs = disks = [work / "ext4", work / "xfs"]
        for disk in disks:
            with disk.open("wb") as file:
                file.truncate(DISK_BYTES)
        call("mkfs.ext4", "-q", "-E", "assume_storage_prezeroed=1,root_owner=0:0", ext4)
        call("mkfs.xfs", "-q", "-m", "reflink=1", xfs)
        # A copy, so that the module can be rebuilt while the guest runs.
        module = f"{shutil.copy(built.module, work)}" if built.module else ""
        start = [f"OVERLAY_MODULE={module}", str(HERE / "in-guest")]
        return machine.run([*start, *command], timeout=timeout, cpus=cpus, disks=disks, image=built.image)
