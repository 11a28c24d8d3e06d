"""What an idle fork and a checkpoint cost in memory, at a 100 MiB heap and with no spares."""

import time

import deltabox

from ..footprint import proportional_kilobytes
from ..harness import MIB, Bench, ask
from ..machine import kilobytes
from ..workloads import heap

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
    machine = kilobytes("/proc/meminfo")
    own = kilobytes("/proc/self/smaps_rollup")["Pss"]
    return own + proportional_kilobytes(), sum(machine[name] for name in _KERNEL)
