"""Bytes stored for a 4 KiB edit in a 256 MiB file. Root gives each file system a new loop device."""

import ctypes
import shutil
import time
from pathlib import Path

import deltabox

from ..harness import Bench, ask
from ..machine import SHARED, Unavailable, command, file_system, require_root

NAME = "Stored for a 4 KiB edit in a 256 MiB file, on {}"
EDIT = """
import os
with open("big", "r+b") as file:
    file.seek(100 << 20)
    file.write(os.urandom(4096))
"""
_CLONE_NEWNS = 0x20000


def as_root(bench: Bench) -> dict:
    require_root(["xfsprogs", "e2fsprogs"])
    # The mounts and their loop devices go with this namespace, however the program ends.
    if ctypes.CDLL(None).unshare(_CLONE_NEWNS) != 0:
        raise Unavailable("needs a mount namespace")
    command("mount", "--make-rprivate", "/")
    return {"xfs": _new_disk(bench, "mkfs.xfs", "-m", "reflink=1"), "ext4": _new_disk(bench, "mkfs.ext4")}


def _new_disk(bench: Bench, *mkfs: str) -> str:
    disk, mount_point = bench.directory() / "disk", SHARED / mkfs[0].removeprefix("mkfs.")
    command("truncate", "--size=2G", disk)
    command(*mkfs, disk)
    mount_point.mkdir(exist_ok=True)
    command("mount", "-o", "loop", disk, mount_point)
    bench.callback(command, "umount", "--lazy", mount_point)
    shutil.chown(mount_point, "nobody")
    return str(mount_point)


def run(bench: Bench) -> None:
    if disks := bench.from_root(NAME.format("XFS with reflink")):
        bench.target(NAME.format("XFS with reflink"), _stored_by_an_edit(Path(disks["xfs"])) / 1024, "KiB", under=256)
    directory = Path(disks["ext4"]) if disks else bench.directory()
    bench.target(NAME.format(file_system(directory)), _stored_by_an_edit(directory) / 1024, "KiB")


def _stored_by_an_edit(directory: Path) -> int:
    """The growth of the whole file system, metadata included."""
    with deltabox.Store(directory / "store") as store, deltabox.Sandbox(store=store) as box:
        ask(box, "import os")
        assert box.run("head -c 256M /dev/urandom > big").ok
        box.checkpoint()
        before = _used(store)
        ask(box, EDIT)
        box.checkpoint()
        return _used(store) - before


def _used(store: deltabox.Store) -> int:
    store.settle()
    command("sync", "--file-system", store.path)
    time.sleep(1)  # XFS frees blocks in the background
    return shutil.disk_usage(store.path).used
