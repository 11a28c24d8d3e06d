"""A rollback to an evicted checkpoint: against CRIU's restore, and deep in a chain against at its start."""

import deltabox

from ..baselines import criu
from ..harness import Bench, Operation, Samples, ask
from ..machine import Unavailable
from ..workloads import noise


def run(bench: Bench) -> None:
    rounds = bench.pick(20, quick=3)
    with bench.sandbox(noise(100)) as box:
        [cold] = _cold_rollbacks(box, {0: box.checkpoint()}, rounds)
    bench.timing("Cold restore, 100 MiB", cold)
    _against_criu(bench, cold.answered, rounds)

    depth = bench.pick(1000, quick=50)
    with bench.sandbox(noise(100)) as box:
        ends = {}
        for n in range(1, depth + 1):
            ask(box, f"step({n}); heap[{n} << 16 : ({n} << 16) + 8] = b'%8d' % {n}")
            checkpoint = box.checkpoint()
            checkpoint.evict()
            if n in (1, depth):
                ends[n] = checkpoint
        first, last = _cold_rollbacks(box, ends, rounds)
    bench.timing(f"Cold restore at depth {depth:,}", last)
    bench.target(
        f"Cold restore at depth {depth:,} against 1", last.answered.p50 / first.answered.p50, "×", at_most=1.25
    )


def _cold_rollbacks(box: deltabox.Sandbox, targets: dict[int, deltabox.Checkpoint], rounds: int) -> list[Operation]:
    """The targets, which are keyed by their counters, take turns."""
    measured = {counter: Operation() for counter in targets}
    for _ in range(rounds):
        for counter, target in targets.items():
            ask(box, "counter = -1")
            for checkpoint in targets.values():
                checkpoint.evict()
            box.store.settle()
            before = box.store.stats().cold_restores
            measured[counter].rollback(box, target, counter)
            assert box.store.stats().cold_restores == before + 1
    return list(measured.values())


def _against_criu(bench: Bench, cold: Samples, rounds: int) -> None:
    for lazy in (False, True):
        kind = f"CRIU's restore with {'lazy' if lazy else 'eager'} pages"
        try:
            restores = _criu_restores(bench, rounds, lazy)
        except Unavailable as reason:
            bench.not_run(f"Cold restore against {kind}", reason)
            continue
        bench.timing(f"{kind}, beside it", restores)
        bench.target(f"Cold restore against {kind}", restores.p50 / cold.p50, "× as fast", at_least=1)


def _criu_restores(bench: Bench, rounds: int, lazy: bool) -> Samples:
    samples = Samples()
    with criu.Dumped(noise(100), bench.directory()) as process:
        process.dump(leave_running=False)
        for _ in range(rounds):
            with process.ready_to_restore(lazy=lazy), samples.timing():
                process.restore(lazy=lazy)
                assert process.counter() == 0
    return samples
