"""Bytes stored for a 4 KiB edit in a 256 MiB file. As root, each file system is on a new loop device."""

import shutil
import sys
import time
from pathlib import Path

import deltabox

from ..harness import MIB, Bench, ask
from ..machine import Unavailable, command, file_system, require_root

NAME = "Stored for a 4 KiB edit in a 256 MiB file, on {}"
EDIT = """
import os
with open("big", "r+b") as file:
    file.seek(100 << 20)
    file.write(os.urandom(4096))
"""


def run(bench: Bench) -> None:
    try:
        require_root(["xfsprogs", "e2fsprogs"])
    except Unavailable as reason:
        bench.not_run(NAME.format("XFS with reflink"), reason)
        bench.target(NAME.format(file_system(bench.scratch)), stored_by_an_edit(bench.directory()) / 1024, "KiB")
        return
    xfs = _on_new_disk(bench, "mkfs.xfs", "-m", "reflink=1")
    bench.target(NAME.format("XFS with reflink"), xfs / 1024, "KiB", under=256)
    bench.target(NAME.format("ext4"), _on_new_disk(bench, "mkfs.ext4") / MIB, "MiB")


def _on_new_disk(bench: Bench, *mkfs: str) -> int:
    disk, mount_point = bench.directory() / "disk", bench.directory()
    command("truncate", "--size=2G", disk)
    command(*mkfs, disk)
    # The mount and its loop device go when the private namespace does.
    script = f'mount -o loop "$1" "$2" && exec "$3" -m {__name__} "$2"'
    unshare = ["unshare", "--mount", "--propagation=private"]
    return int(command(*unshare, "sh", "-c", script, "sh", disk, mount_point, sys.executable))


def stored_by_an_edit(directory: Path) -> int:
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


if __name__ == "__main__":
    print(stored_by_an_edit(Path(sys.argv[1])))
