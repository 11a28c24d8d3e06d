"""Real input: edit SymPy or Django, run some of its tests, checkpoint, roll back. Nothing waits for spares."""

from ..baselines.bare import BareProcess, copy
from ..baselines.replay import copy_and_replay
from ..harness import Bench, Operation, ask
from ..workloads import PROJECTS


def run(bench: Bench) -> None:
    samples = bench.pick(100, quick=5)
    for project in PROJECTS:
        setup = project.setup(100)
        checkpoint, rollback = Operation(), Operation()
        with bench.sandbox(setup, project.source()) as box:
            start = box.checkpoint()
            for n in range(1, samples + 1):
                ask(box, f"step({n})")
                taken = checkpoint.checkpoint(box, counter=n)
                rollback.rollback(box, start, counter=0)
                assert project.last_edit(box) == 0
                taken.release()

        outside = copy(project.source(), bench.directory())
        with BareProcess(setup, outside) as process:
            floor = process.forks(2 * samples)

        name = f"{project.name} with a 100 MiB heap"
        for call, measured in (("checkpoint", checkpoint), ("rollback", rollback)):
            bench.timing(f"{name}: {call}", measured)
            bench.target(f"{name}: {call}", measured.answered.p50 / floor.p50, "× the floor", at_most=4)
        bench.timing(f"{name}: the floor", floor)
        bench.timing(f"{name}: copy plus replay", copy_and_replay(bench, outside, setup))
