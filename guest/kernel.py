"""Unpacks Debian's kernel under build/, and makes the initramfs that boots it. Nothing is installed."""

import fcntl
import hashlib
import re
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from guest import BUILD, GuestError
from guest.tools import call

# Each depends on the newest point release; older ones leave the mirrors. The smaller cloud kernel has no 9p.
METAPACKAGES = {"6.1": "linux-image-amd64", "6.12": "linux-image-6.12-amd64"}
DEFAULT = "6.12"  # DeltaFS is a patch to this one
# What the guest can load on demand. Indexing all of the package's modules would take half a minute.
MODULES = [
    "arch/x86/crypto/crc32*",
    "arch/x86/kvm/*",
    "crypto/crc32*",
    "drivers/block/loop.*",
    "drivers/block/virtio_blk.*",
    "drivers/crypto/ccp/ccp.*",
    "drivers/vhost/*",
    "fs/9p/*",
    "fs/ext4/*",
    "fs/jbd2/*",
    "fs/mbcache.*",
    "fs/netfs/*",
    "fs/overlayfs/*",
    "fs/xfs/*",
    "lib/*crc*",
    "net/9p/*",
    "net/vmw_vsock/*",
    "net/*_diag.*",
    "virt/lib/irqbypass.*",
]
# Later kernels have these built in.
MODULES_OF_6_1 = ["drivers/char/virtio_console.*", "drivers/virtio/*", "fs/fscache/*"]
BOOT_MODULES = ["virtio_pci", "virtio_console", "virtio_blk", "crc32c_generic", "ext4", "9pnet_virtio", "9p"]
INIT = Path(__file__).with_name("init")


@dataclass(frozen=True)
class Kernel:
    release: str  # as `uname -r` gives it
    root: Path  # for `modprobe --dirname`

    @property
    def image(self) -> Path:
        return self.root / "boot" / f"vmlinuz-{self.release}"

    @property
    def initramfs(self) -> Path:
        return self.root / "initramfs"


def prepare(series: str = DEFAULT) -> Kernel:
    """Gives the newest kernel of a series that apt's lists know, and downloads it if need be."""
    metapackage = METAPACKAGES[series]
    found = re.search(r"Depends: linux-image-(\S+)", call("apt-cache", "depends", metapackage))
    if found is None:
        raise GuestError(f"apt does not know {metapackage}: it needs Debian 12's security updates, and apt-get update")
    recipe = hashlib.sha256(Path(__file__).read_bytes() + INIT.read_bytes()).hexdigest()[:8]
    kernel = Kernel(found[1], BUILD / f"linux-{found[1]}-{recipe}")
    BUILD.mkdir(parents=True, exist_ok=True)
    with (BUILD / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not kernel.root.exists():
            with tempfile.TemporaryDirectory(dir=BUILD) as temporary:
                work = Path(temporary)
                staged = Kernel(kernel.release, work / "kernel")
                call("apt-get", "download", f"linux-image-{kernel.release}", "busybox-static", cwd=work)
                modules = MODULES + (MODULES_OF_6_1 if series == "6.1" else [])
                _unpack(next(work.glob("linux-image-*.deb")), staged, modules)
                _make_initramfs(next(work.glob("busybox-static*.deb")), staged, work)
                staged.root.rename(kernel.root)
    return kernel


def _unpack(package: Path, kernel: Kernel, modules: list[str]) -> None:
    kernel.root.mkdir()
    members = ["./boot/*", "*/modules.builtin*", "*/modules.order", *(f"*/kernel/{name}" for name in modules)]
    script = 'dpkg-deb --fsys-tarfile "$0" | tar --extract --wildcards "$@"'
    call("bash", "-o", "pipefail", "-c", script, package, *members, cwd=kernel.root)
    # Emulation makes decompressing slow, so it is done here.
    if compressed := list(kernel.root.rglob("*.ko.xz")):
        call("xz", "--decompress", *compressed)
    call("depmod", "--basedir", kernel.root, kernel.release)


def _make_initramfs(busybox: Path, kernel: Kernel, work: Path) -> None:
    tree = work / "initramfs"
    (tree / "modules").mkdir(parents=True)
    call("dpkg-deb", "--extract", busybox, work / "busybox")
    shutil.copy(work / "busybox/bin/busybox", tree)
    shutil.copy(INIT, tree)
    where = ["--config=/dev/null", f"--dirname={kernel.root}", f"--set-version={kernel.release}"]
    plan = call("modprobe", *where, "--show-depends", "--all", *BOOT_MODULES)
    for order, module in enumerate(dict.fromkeys(re.findall(r"^insmod (.+\.ko)", plan, re.MULTILINE))):
        shutil.copy(module, tree / "modules" / f"{order:02}-{Path(module).name}")
    names = "\n".join(str(path.relative_to(tree)) for path in sorted(tree.rglob("*")))
    call("cpio", "--create", "--format=newc", "--owner=0:0", "-O", kernel.initramfs, cwd=tree, stdin=names)


if __name__ == "__main__":
    for each in METAPACKAGES:
        print(prepare(each).root)
