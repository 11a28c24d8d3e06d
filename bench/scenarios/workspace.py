"""A workspace of 100,000 files against one of 100."""

import contextlib

from .. import loops
from ..harness import Bench, Samples
from ..workloads import heap, many_files


def run(bench: Bench) -> None:
    many = bench.pick(100_000, quick=5_000)
    medians = {}
    for count in (100, many):
        workspace, opening = many_files(bench.directory(), count), Samples()
        with contextlib.ExitStack() as one_size:
            with opening.timing():
                box = one_size.enter_context(bench.sandbox(heap(16), workspace))
            bench.timing(f"Importing {count:,} files into a new store", opening)
            for call, loop in (("Checkpoint", loops.checkpoints), ("Rollback", loops.rollbacks)):
                measured = loop(box, bench.rounds(200))
                bench.timing(f"{call}, {count:,} files", measured)
                medians[call, count] = measured.answered.p50
    for call in ("Checkpoint", "Rollback"):
        bench.target(f"{call}, {many:,} files against 100", medians[call, many] / medians[call, 100], "×", at_most=1.25)
