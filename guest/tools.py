"""The programs of this machine that build and run a guest."""

import os
import shutil
import subprocess
from pathlib import Path

from guest import GuestError

PACKAGES = {
    "cpio": "cpio",
    "depmod": "kmod",
    "mkfs.ext4": "e2fsprogs",
    "mkfs.xfs": "xfsprogs",
    "modprobe": "kmod",
    "qemu-system-x86_64": "qemu-system-x86",
    "xz": "xz-utils",
}


def find(name: str) -> str:
    path = shutil.which(name, path=f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin")
    if path is None:
        remedy = f"install Debian's {PACKAGES[name]}" if name in PACKAGES else "the guest needs Debian 12"
        raise GuestError(f"{name} is missing: {remedy}")
    return path


def call(name: str, *arguments: str | Path, cwd: Path | None = None, stdin: str = "") -> str:
    done = subprocess.run([find(name), *arguments], cwd=cwd, input=stdin, capture_output=True, text=True)
    if done.returncode:
        raise GuestError(f"{name} ended with status {done.returncode}: {(done.stderr or done.stdout).strip()}")
    return done.stdout
