"""Boots the guest under software emulation, with no network device."""

import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from guest import BUILD, MARK, GuestError, disk
from guest.kernel import DEFAULT, prepare
from guest.tools import find

# Emulation makes the self-tests and the mitigations slow, and the guest keeps no secrets from itself.
KERNEL_OPTIONS = f"console=ttyS0 quiet panic=-1 oops=panic mitigations=off cryptomgr.notests no_timer_check {MARK}"


def run(
    command: Sequence[str],
    *,
    linux: str = DEFAULT,
    timeout: float = 600,
    cpus: int = 1,
    memory: str = "2G",
    disks: Sequence[Path] = (),
    image: Path | None = None,
) -> int:
    """Runs the command as root, with its output on this process's, and gives its exit status.

    An image is a kernel to boot instead of Debian's, with its drivers built in.
    """
    kernel = prepare(linux)
    with tempfile.TemporaryDirectory(dir=BUILD, prefix="run-") as temporary:
        work = Path(temporary)
        arguments = _qemu(
            image or kernel.image, kernel.initramfs, work, cpus, memory, [disk.make(work, kernel, command), *disks]
        )
        # QEMU reopens its output by name, which only a pipe survives unharmed.
        with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as copier:
            try:
                ended = subprocess.run(arguments, stdin=subprocess.DEVNULL, stdout=copier.stdin, timeout=timeout)
            except subprocess.TimeoutExpired:
                raise _failure(f"the guest was stopped after {timeout:g} s", work) from None
        if ended.returncode:
            raise _failure(f"QEMU ended with status {ended.returncode}", work)
        if status := (work / "status").read_text():
            return int(status)
        raise _failure("the guest ended before its command did", work)


def _qemu(kernel: Path, initramfs: Path, work: Path, cpus: int, memory: str, disks: Sequence[Path]) -> list[str]:
    options = [
        ("-accel", "tcg,thread=multi"),
        ("-cpu", "max,la57=off"),  # four levels of page tables, as on most real machines
        ("-smp", str(cpus)),
        ("-m", memory),
        ("-nic", "none"),
        ("-display", "none"),
        ("-kernel", str(kernel)),
        ("-initrd", str(initramfs)),
        ("-append", KERNEL_OPTIONS),
        ("-virtfs", "local,path=/,mount_tag=host,readonly=on,security_model=none,multidevs=remap"),
        ("-chardev", f"file,id=console,path={_escape(work / 'console')}"),
        ("-serial", "chardev:console"),
        ("-device", "virtio-serial"),
        ("-chardev", "file,id=output,path=/dev/stdout"),
        ("-device", "virtserialport,chardev=output,nr=1"),
        ("-chardev", f"file,id=status,path={_escape(work / 'status')}"),
        ("-device", "virtserialport,chardev=status,nr=2"),
        *(("-drive", f"file={_escape(image)},format=raw,if=virtio,cache=unsafe") for image in disks),
    ]
    return [find("qemu-system-x86_64"), "-nodefaults", "-no-reboot", *(word for pair in options for word in pair)]


def _escape(path: Path) -> str:
    return str(path.absolute()).replace(",", ",,")


def _failure(what: str, work: Path) -> GuestError:
    console = work / "console"
    lines = console.read_text(errors="replace").splitlines()[-150:] if console.exists() else []
    return GuestError("\n".join([f"{what}; its console ends:", *lines]) if lines else what)
