"""What an idle fork and a checkpoint cost in memory, at a 100 MiB heap and with no spares."""

import contextlib
import ctypes
import os
import time
from pathlib import Path

import deltabox

from ..harness import MIB, Bench, ask
from ..machine import kilobytes
from ..workloads import heap

_SYS_KCMP, _KCMP_VM = 312, 1
_KERNEL = ("Slab", "PageTables", "KernelStack", "Percpu")


def run(bench: Bench) -> None:
    count = bench.pick(64, quick=16)
    with bench.sandbox(heap(100), spares=False) as box:
        start = box.checkpoint()
        before = _in_use(box.store)
        forks = start.fork(count)
        for fork in forks:
            ask(fork, "counter")
        _report(bench, "Memory of an idle fork", before, _in_use(box.store), count, limit=2)

    with bench.sandbox(heap(100), spares=False) as box:
        box.checkpoint()
        before = _in_use(box.store)
        for n in range(count):
            # The few pages that this dirties are not subtracted, so the figure is an upper bound.
            ask(box, f"counter = open('counter', 'w').write('{n}')")
            box.checkpoint()
        _report(bench, "Memory of a checkpoint", before, _in_use(box.store), count, limit=1)


def _report(bench: Bench, name: str, before: tuple[int, int], after: tuple[int, int], count: int, limit: int) -> None:
    pss, kernel = ((new - old) * 1024 / MIB / count for old, new in zip(before, after, strict=True))
    bench.target(f"{name}, PSS and kernel memory", pss + kernel, "MiB", at_most=limit)
    bench.target(f"{name}, the kernel's part", kernel, "MiB")


def _in_use(store: deltabox.Store) -> tuple[int, int]:
    """KiB: the PSS of this program and all below it, and the whole machine's kernel memory."""
    store.settle()
    time.sleep(1)  # the kernel frees namespaces and mounts after a grace period
    syscall = ctypes.CDLL(None).syscall
    counted, pss = [], 0
    for pid in _with_descendants(os.getpid()):
        # Tasks that share one address space each report all of it.
        if all(syscall(_SYS_KCMP, pid, other, _KCMP_VM, 0, 0) != 0 for other in counted):
            with contextlib.suppress(ProcessLookupError, FileNotFoundError):  # a zombie
                pss += kilobytes(f"/proc/{pid}/smaps_rollup")["Pss"]
                counted.append(pid)
    machine = kilobytes("/proc/meminfo")
    return pss, sum(machine[name] for name in _KERNEL)


def _with_descendants(pid: int) -> list[int]:
    children = " ".join(path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children")).split()
    return [pid, *(member for child in children for member in _with_descendants(int(child)))]
