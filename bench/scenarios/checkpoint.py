"""Checkpoint at a 100 MiB heap."""

from .. import loops
from ..baselines.bare import floor
from ..harness import Bench
from ..workloads import heap


def run(bench: Bench) -> None:
    bare = floor(bench, heap(100))
    with bench.sandbox(heap(100)) as box:
        measured = loops.checkpoints(box, bench.pick(300, quick=30))
    bench.timing("Checkpoint, 100 MiB", measured)
    bench.timing("The floor beside it", bare)
    bench.target("Checkpoint, 100 MiB", measured.answered.p50 / bare.p50, "× the floor", at_most=2.5)
