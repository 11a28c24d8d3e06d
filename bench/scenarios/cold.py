"""A rollback to a checkpoint that is only on disk, and the work that follows it. All files are in the page cache."""

import shutil

import deltabox

from ..baselines import criu
from ..baselines.bare import copy, floor
from ..harness import Bench, Operation, Samples, ask, expect
from ..workloads import heap, noise

TITLE = "Cold restore of 400 MiB"
SETUP = f"{noise(400)}\nimport zlib\nstep(0)"
# It skips the pages that a step writes to.
READ_ALL = "zlib.crc32(memoryview(heap)[64 << 12 :])"


def as_root(bench: Bench, part: str) -> dict:
    return criu.measure(bench, noise(400), rounds=5) if part == "large" else {}


def run(bench: Bench, part: str) -> None:
    {"large": _large, "deep": _deep}[part](bench)


class _Restores:
    """Each is followed by a step, and then by reading the whole heap, so that no cost hides in page faults."""

    def __init__(self, digest: str | None) -> None:
        self.digest, self.rollback, self.reading = digest, Operation(), Samples()

    def measure(self, box: deltabox.Sandbox, target: deltabox.Checkpoint, *, cold: bool) -> None:
        box.store.settle()
        before = box.store.stats().cold_restores
        self.rollback.rollback(box, target, counter=0)
        with self.rollback.next_step.timing():
            ask(box, "step(1)")
        with self.reading.timing():
            expect(box, READ_ALL, self.digest)
        assert box.store.stats().cold_restores == before + cold


def _large(bench: Bench) -> None:
    bare = floor(bench, heap(100))
    with bench.sandbox(SETUP, spares=False) as box:
        digest, target = ask(box, READ_ALL), box.checkpoint("target")
        warm, verified, unverified = _Restores(digest), _Restores(digest), _Restores(digest)
        for _ in bench.rounds(10):
            warm.measure(box, target, cold=False)
        target.persist()
        target.evict()
        _Restores(digest).measure(box, target, cold=True)  # which verifies the blocks
        for _ in bench.rounds(30, seconds=8):
            target.evict()
            verified.measure(box, target, cold=True)
    for _ in bench.rounds(5, seconds=8):
        # No program has read these files, and nothing that was noted of the old ones holds for them.
        copied = copy(box.store.path, bench.directory())
        with deltabox.Store(copied, spares=False) as store, deltabox.Sandbox(store=store) as other:
            unverified.measure(other, store.get("target"), cold=True)
        shutil.rmtree(copied)

    bench.against_floor(f"{TITLE}, verified before", verified.rollback, bare, at_most=2)
    bench.against_floor(f"{TITLE}, from a new copy of the store", unverified.rollback, bare)
    bench.timing("A warm rollback of the same, with no spare", warm.rollback)
    for name, restores in (("warm rollback", warm), ("verified restore", verified), ("unverified restore", unverified)):
        bench.timing(f"Reading all 400 MiB after the {name}", restores.reading)
    bench.timing(f"{TITLE}: the floor", bare)
    if baseline := criu.reported(bench, "400 MiB"):
        ratio = baseline.best("restore") / verified.rollback.answered.p50
        bench.target(f"{TITLE}, verified before, against CRIU's restore", ratio, "× faster", at_least=1)


def _deep(bench: Bench) -> None:
    """The two ends of a chain of cold checkpoints take turns."""
    depth, ends = bench.pick(1000, quick=50), {}
    with bench.sandbox(noise(100)) as box:
        for n in range(1, depth + 1):
            ask(box, f"step({n}); heap[{n} << 16 : ({n} << 16) + 8] = b'%8d' % {n}")
            checkpoint = box.checkpoint()
            checkpoint.evict()
            if n in (1, depth):
                ends[n] = checkpoint
        measured = {counter: Operation() for counter in ends}
        for _ in bench.rounds(20):
            for counter, target in ends.items():
                ask(box, "counter = -1")
                for checkpoint in ends.values():
                    checkpoint.evict()
                box.store.settle()
                before = box.store.stats().cold_restores
                measured[counter].rollback(box, target, counter)
                assert box.store.stats().cold_restores == before + 1
    first, last = measured.values()
    name = f"Cold restore of 100 MiB at depth {depth:,}"
    bench.timing(name, last)
    bench.target(f"{name} against 1", last.answered.p50 / first.answered.p50, "×", at_most=1.25)
