"""Rollback at a 100 MiB heap, with a spare and without."""

from .. import loops
from ..baselines.bare import floor
from ..harness import Bench
from ..workloads import heap


def run(bench: Bench) -> None:
    bare = floor(bench, heap(100))
    for name, spares, limit in (
        ("Rollback with a spare, 100 MiB", True, 0.5),
        ("Rollback with no spare, 100 MiB", False, 3),
    ):
        with bench.sandbox(heap(100), spares=spares) as box:
            measured = loops.rollbacks(box, bench.pick(300, quick=30))
        bench.timing(name, measured)
        bench.target(name, measured.answered.p50 / bare.p50, "× the floor", at_most=limit)
    bench.timing("The floor beside them", bare)
