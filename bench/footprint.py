"""The memory that this program and all processes below it hold."""

import contextlib
import ctypes
import os
from pathlib import Path

from .machine import kilobytes

_SYS_KCMP, _KCMP_VM = 312, 1


def proportional_kilobytes() -> int:
    """The PSS of the processes below this one: the helper, its parked processes and the sandboxes."""
    syscall = ctypes.CDLL(None).syscall
    counted, pss = [], 0
    for pid in descendants(os.getpid()):
        # Tasks that share one address space each report all of it.
        if all(syscall(_SYS_KCMP, pid, other, _KCMP_VM, 0, 0) != 0 for other in counted):
            with contextlib.suppress(ProcessLookupError, FileNotFoundError):  # a zombie
                pss += kilobytes(f"/proc/{pid}/smaps_rollup")["Pss"]
                counted.append(pid)
    return pss


def descendants(pid: int) -> list[int]:
    children = []
    for path in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(ProcessLookupError, FileNotFoundError):  # a thread that has ended
            children += map(int, path.read_text().split())
    return [member for child in children for member in (child, *descendants(child))]
