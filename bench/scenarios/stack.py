"""A real stack, against CRIU plus a copy of the workspace."""

from .. import loops, stack
from ..baselines import criu
from ..baselines.bare import floor
from ..harness import Bench, ask, expect
from ..machine import Unavailable
from ..shapes import check
from ..workloads import DJANGO, heap

TITLE = "Django, SQLite, Redis and Node"


def as_root(bench: Bench) -> dict:
    stack.require_programs()
    return criu.measure(bench, stack.SETUP, rounds=7, workspace=DJANGO.source(), check="marks() == {0}")


def run(bench: Bench) -> None:
    try:
        stack.require_programs()
    except Unavailable as reason:
        bench.not_run(TITLE, reason)
        return
    bare, measured = floor(bench, heap(100)), {}
    for spares in (False, True):
        with bench.sandbox(stack.SETUP, DJANGO.source(), spares=spares) as box:
            digest = ask(box, "digest()")
            if not spares:
                measured["checkpoint"] = loops.checkpoints(box, bench.rounds(100, seconds=5), check)
            call = "rollback with a spare" if spares else "rollback with no spare"
            measured[call] = loops.rollbacks(box, bench.rounds(100, seconds=5), check)
            expect(box, "digest()", digest)
    for call, operation in measured.items():
        bench.against_floor(f"{TITLE}: {call}", operation, bare)
    bench.timing(f"{TITLE}: the floor", bare)

    if baseline := criu.reported(bench, TITLE):
        for call, operation in measured.items():
            theirs = baseline.best("dump plus copy" if call == "checkpoint" else "restore plus copy")
            bench.target(f"{TITLE}: {call}, against CRIU plus copy", theirs / operation.answered.p50, "× faster")
