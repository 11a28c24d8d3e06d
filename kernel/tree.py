"""Applies the new files and the patch to the source of Linux 6.12."""

import filecmp
import shutil
import tempfile
from pathlib import Path

from guest import GuestError
from guest.tools import call
from kernel import HERE

OVERLAYFS = Path("fs/overlayfs")


def apply(tree: Path) -> None:
    """Changes the tree in place, or not at all if the patch does not fit."""
    if not (tree / OVERLAYFS / "super.c").is_file():
        raise GuestError(f"{tree} is not the source of Linux: it has no {OVERLAYFS}")
    patch = ["--strip=1", "--forward", "--batch", "--no-backup-if-mismatch", f"--input={HERE / 'hooks.patch'}"]
    call("patch", "--dry-run", *patch, cwd=tree)
    call("patch", *patch, cwd=tree)
    for source in (HERE / "overlayfs").glob("*.[ch]"):
        shutil.copy(source, tree / OVERLAYFS)


def update(tree: Path, original: Path) -> None:
    """Makes the tree's overlayfs the patched one of the original, and touches only what differs, to spare make."""
    with tempfile.TemporaryDirectory() as temporary:
        staged = Path(temporary)
        shutil.copytree(original / OVERLAYFS, staged / OVERLAYFS)
        apply(staged)
        for source in (staged / OVERLAYFS).iterdir():
            target = tree / OVERLAYFS / source.name
            if not target.exists() or not filecmp.cmp(source, target, shallow=False):
                shutil.copyfile(source, target)
