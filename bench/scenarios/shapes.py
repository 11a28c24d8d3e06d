"""Checkpoint and rollback in sandboxes of each shape, against the floor."""

import deltabox

from .. import loops
from ..baselines.bare import floor
from ..footprint import proportional_kilobytes
from ..harness import Bench, ask, expect
from ..shapes import SHAPES, check
from ..workloads import heap


def run(bench: Bench, part: str) -> None:
    shape = SHAPES[part]
    bare = floor(bench, heap(100))

    with bench.sandbox(shape.setup, spares=False) as box:
        digest = ask(box, "digest()")
        if part == "pool":
            _sharing(bench, box)
        checkpoints = loops.checkpoints(box, bench.rounds(200, seconds=5), check)
        rollbacks = loops.rollbacks(box, bench.rounds(200, seconds=5), check)
        expect(box, "digest()", digest)
    bench.against_floor(f"{shape.title}: checkpoint", checkpoints, bare, at_most=shape.checkpoint)
    bench.against_floor(f"{shape.title}: rollback with no spare", rollbacks, bare, at_most=shape.rollback)

    with bench.sandbox(shape.setup) as box:
        digest = ask(box, "digest()")
        with_spares = loops.rollbacks(box, bench.rounds(200, seconds=5), check)
        expect(box, "digest()", digest)
    bench.against_floor(f"{shape.title}: rollback with a spare", with_spares, bare, under=0.5)
    bench.timing(f"{shape.title}: the floor", bare)

    if part == "interpreter":
        same = floor(bench, heap(100), huge_pages=True)
        bench.timing(f"{shape.title}: a bare fork with the same huge pages", same)
        for call, measured in (("checkpoint", checkpoints), ("rollback with no spare", rollbacks)):
            bench.target(f"{shape.title}: {call}", measured.answered.p50 / same.p50, "× a bare fork with huge pages")


def _sharing(bench: Bench, box: deltabox.Sandbox) -> None:
    """Each time, every worker has just read all its memory. The checkpoint and the helper are counted too."""
    before = proportional_kilobytes()
    start = box.checkpoint()
    ask(box, "step(1)")
    box.rollback(start)
    ask(box, "digest()")
    box.store.settle()
    after = proportional_kilobytes()
    start.release()
    bench.target("The pool's PSS before its first checkpoint", before / 1024, "MiB")
    bench.target("The pool's PSS after a rollback, with the checkpoint", after / 1024, "MiB")
