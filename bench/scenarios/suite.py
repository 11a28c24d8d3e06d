"""A test suite inside a sandbox, after a checkpoint, against the same outside."""

from ..baselines.bare import copy
from ..harness import Bench, Samples
from ..machine import command
from ..workloads import PROJECTS


def run(bench: Bench) -> None:
    for project in PROJECTS:
        directory = copy(project.source(), bench.directory())
        inside, outside = Samples(), Samples()
        with bench.sandbox("", project.source()) as box:
            env = {"PATH": box.run("printenv PATH").stdout.strip(), "LANG": "C.UTF-8", "HOME": str(bench.directory())}
            for _ in range(1 + bench.pick(15, quick=1)):
                with inside.timing():
                    result = box.run(project.suite)
                assert result.ok, result
                box.checkpoint()
                box.store.settle()
                with outside.timing():
                    command("bash", "-c", project.suite, cwd=directory, env=env)
        del inside[0], outside[0]  # the first round wrote the bytecode
        bench.timing(f"{project.name}'s tests inside", inside)
        bench.timing(f"{project.name}'s tests outside", outside)
        bench.target(f"{project.name}'s tests, inside against outside", inside.p50 / outside.p50, "×", at_most=1.1)
