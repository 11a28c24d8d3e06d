"""Bytes stored for each checkpoint of a persisted chain, against the bytes that its step dirtied."""

from ..harness import MIB, Bench, ask, stored
from ..workloads import noise

DIRTIED = 4 * MIB
SETUP = f"""
{noise(100)}
import ctypes, os, random

# The buffer starts inside a page. A write that is not aligned would dirty two.
pages = memoryview(heap)[-ctypes.addressof(ctypes.c_char.from_buffer(heap)) % 4096 :]

def scatter():
    for page in random.sample(range(len(pages) >> 12), {DIRTIED >> 12}):
        pages[page << 12 : page + 1 << 12] = os.urandom(4096)

def write(n):
    for part in range(64):
        with open(f"new-{{n}}-{{part}}", "wb") as file:
            file.write(os.urandom({DIRTIED // 64}))
"""


def run(bench: Bench) -> None:
    fixed = _stored_by(bench, "counter = {n}")
    bench.target("Stored for a checkpoint that changes one variable, 100 MiB", fixed / 1024, "KiB", at_most=256)
    for name, step in (("scattered pages", "scatter()"), ("new files", "write({n})")):
        ratio = _stored_by(bench, step) / DIRTIED
        bench.target(f"Stored for each byte dirtied, 4 MiB of {name} a step", ratio, "bytes", at_most=1.5)


def _stored_by(bench: Bench, step: str) -> float:
    """The mean over the chain. The first checkpoint, which stores everything, is left out."""
    steps = bench.pick(100, quick=10)
    with bench.sandbox(SETUP) as box:
        box.checkpoint().persist()
        before = stored(box.store)
        for n in range(steps):
            ask(box, step.format(n=n))
            box.checkpoint().persist()
        return (stored(box.store) - before) / steps
