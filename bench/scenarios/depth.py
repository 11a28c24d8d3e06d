"""A chain of 1,000 checkpoints, all held. A step is the edit and the calls, so slower lookups count too."""

from ..harness import Bench, Operation, Samples, ask
from ..workloads import heap


def run(bench: Bench) -> None:
    steps = bench.pick(1000, quick=100)
    tenth, window = steps // 10, steps // 20
    lines = {}
    for name, rolling_back in (("in one chain", False), ("with a rollback at every step", True)):
        times = _chain(bench, steps, rolling_back)
        first, last = Samples(times[:tenth]), Samples(times[-tenth:])
        early, late = f"1 to {tenth}", f"{steps - tenth + 1} to {steps:,}"
        bench.timing(f"Steps {early}, {name}", first)
        bench.timing(f"Steps {late}, {name}", last)
        bench.target(f"Steps {late} against {early}, {name}", last.p50 / first.p50, "×", at_most=1.25)
        lines[f"a step, {name}"] = [Samples(times[at : at + window]).p50 for at in range(0, steps, window)]
    bench.plot("depth", "depth (checkpoints)", list(range(window, steps + 1, window)), lines, log=False)


def _chain(bench: Bench, steps: int, rolling_back: bool) -> list[float]:
    edit, checkpoint, rollback = Samples(), Operation(), Operation()
    with bench.sandbox(heap(16)) as box:
        for n in range(1, steps + 1):
            with edit.timing():
                ask(box, f"step({n})")
            taken = checkpoint.checkpoint(box, counter=n)
            box.store.settle()
            if rolling_back:
                ask(box, "step(0)")
                rollback.rollback(box, taken, counter=n)
                box.store.settle()
    parts = [edit, checkpoint.answered, *[rollback.answered] * rolling_back]
    return [sum(step) for step in zip(*parts, strict=True)]
