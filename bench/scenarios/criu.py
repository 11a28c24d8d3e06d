"""Rollback with a spare against CRIU plus a copy of the workspace, on SymPy's source with a 100 MiB heap."""

from .. import loops
from ..baselines import criu
from ..harness import Bench
from ..workloads import SYMPY, heap

TITLE = "100 MiB and SymPy's files"


def as_root(bench: Bench) -> dict:
    return criu.measure(bench, heap(100), rounds=15, workspace=SYMPY.source())


def run(bench: Bench) -> None:
    with bench.sandbox(heap(100), SYMPY.source()) as box:
        rollback = loops.rollbacks(box, bench.rounds(300))
    bench.timing(f"{TITLE}: rollback with a spare", rollback)
    if baseline := criu.reported(bench, TITLE):
        with_copy, alone = (baseline.best(kind) / rollback.answered.p50 for kind in ("restore plus copy", "restore"))
        bench.target("Rollback with a spare against CRIU plus copy, 100 MiB", with_copy, "× faster", at_least=300)
        bench.target("The same against CRIU's restore alone", alone, "× faster")
