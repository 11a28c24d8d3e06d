"""Each call against the size of the heap."""

from collections import defaultdict

from .. import loops
from ..baselines.bare import floor
from ..harness import Bench
from ..workloads import heap


def run(bench: Bench) -> None:
    sizes = bench.pick([16, 64, 256, 1024], quick=[16, 1024])
    lines = defaultdict(list)
    for size in sizes:
        with bench.sandbox(heap(size)) as box:
            with_spare = loops.rollbacks(box, bench.rounds(100))
            lines["checkpoint"].append(loops.checkpoints(box, bench.rounds(100)).answered.p50)
        with bench.sandbox(heap(size), spares=False) as box:
            lines["rollback, no spare"].append(loops.rollbacks(box, bench.rounds(100)).answered.p50)
        lines["rollback with a spare"].append(with_spare.answered.p50)
        lines["bare os.fork()"].append(floor(bench, heap(size)).p50)
        if size in (sizes[0], sizes[-1]):
            bench.timing(f"Rollback with a spare, {size} MiB", with_spare)
    smallest, *_, largest = lines["rollback with a spare"]
    bench.target("Rollback with a spare, 1 GiB against 16 MiB", largest / smallest, "×", at_most=1.5)
    bench.plot("heap", "heap (MiB)", sizes, lines, log=True)
