"""A workspace of 100,000 files against one of 100."""

import contextlib
from pathlib import Path

from .. import loops
from ..harness import Bench, Samples
from ..workloads import heap


def run(bench: Bench) -> None:
    many = bench.pick(100_000, quick=5_000)
    medians = {}
    for count in (100, many):
        workspace, opening = _files(bench.directory(), count), Samples()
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


def _files(root: Path, count: int) -> Path:
    for number in range(count):
        directory = root / f"directory-{number // 100}"
        directory.mkdir(exist_ok=True)
        (directory / f"file-{number}").write_text(f"{number}\n" * 50)
    return root
