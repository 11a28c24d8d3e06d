"""Rollback with a spare against CRIU plus a copy of the workspace, on SymPy's source with a 100 MiB heap."""

import shutil
from concurrent.futures import ThreadPoolExecutor

from .. import loops
from ..baselines import criu
from ..baselines.bare import copy
from ..harness import Bench, Samples
from ..machine import Unavailable
from ..workloads import SYMPY, heap

NAME = "Rollback with a spare against CRIU plus copy, 100 MiB"


def run(bench: Bench) -> None:
    try:
        criu.program()
    except Unavailable as reason:
        bench.not_run(NAME, reason)
        return
    with bench.sandbox(heap(100), SYMPY.source()) as box:
        rollback = loops.rollbacks(box, bench.rounds(200))
    bench.timing("Rollback with a spare, 100 MiB and SymPy's files", rollback)

    rounds = bench.pick(20, quick=3)
    with criu.Dumped(heap(100), bench.directory()) as process:
        dumps = Samples()
        for remaining in reversed(range(rounds)):
            with dumps.timing():
                process.dump(leave_running=remaining > 0)
        bench.timing(f"CRIU {criu.VERSION} dump alone", dumps)
        alone, with_copy = (_best_restore(bench, process, rounds, copying) for copying in (False, True))
    bench.target(NAME, with_copy / rollback.answered.p50, "× faster", at_least=300)
    bench.target("The same against CRIU's restore alone", alone / rollback.answered.p50, "× faster")


def _best_restore(bench: Bench, process: criu.Dumped, rounds: int, copying: bool) -> float:
    """The better median of eager and lazy pages. The copy runs at the same time, and removing the old one is free."""
    medians = []
    with ThreadPoolExecutor(1) as pool:
        for lazy in (False, True):
            samples = Samples()
            try:
                for _ in range(rounds):
                    target = bench.directory()
                    with process.ready_to_restore(lazy=lazy), samples.timing():
                        copied = pool.submit(copy, SYMPY.source(), target) if copying else None
                        process.restore(lazy=lazy)
                        assert process.counter() == 0
                        if copied:
                            copied.result()
                    shutil.rmtree(target)
            except Unavailable as reason:
                bench.not_run("CRIU restore with lazy pages", reason)
                continue
            bench.timing(f"CRIU restore{', lazy pages,' * lazy} {'plus copy' if copying else 'alone'}", samples)
            medians.append(samples.p50)
    return min(medians)
