"""The share of a verl rollout step that is spent waiting for sandboxes. Generation is simulated by sleeping.

A trajectory has five turns of 100 to 500 tokens: some reasoning and a tool call. They come at 100 tokens a second.
That is quick, and so hard on the sandboxes: reading a 7B model's 14 GB for each token bounds one H100 (3.35 TB/s) at
240 a second, before any attention or prefill. All the rest is real: verl's worker and loop, the tools, and the grading.

With sandboxes that took no time, a step would last as long as its longest trajectory generates. All beyond that counts
as waiting, although it includes the task's own commands, and verl's tokenizing.
"""

import json
import statistics
import subprocess
import sys

from ..harness import Bench, Samples
from ..machine import ROOT, command
from ..workloads import SYMPY

VERL = ROOT / ".ci" / "verl"
MEDIAN = ROOT / "examples" / "verl" / "median"


def small_task(bench: Bench) -> dict:
    """That of examples/verl. Its commands take milliseconds."""
    return {
        "task": {"workspace": str(MEDIAN / "repo"), "hidden": str(MEDIAN / "hidden")},
        "calls": [
            ("bash", {"command": "cat src/median.py"}),
            ("python", {"code": "statistics.median([9, 1, 5])"}),
            ("bash", {"command": "sed -i 's/= list(/= sorted(/' src/median.py"}),
            ("bash", {"command": "python src/median.py 9 1 5"}),
        ],
    }


def sympy_task(bench: Bench) -> dict:
    """Each checkpoint copies and imports SymPy, and each grading imports it again in a new Python."""
    workspace = bench.directory() / "sympy"
    command("cp", "-a", SYMPY.source(), workspace)
    module, tests = "sympy/ntheory/digits.py", "import sympy.ntheory.tests.test_digits as t; t.test_digits()"
    # A repository that has been used has its bytecode.
    command("env", "-u", "PYTHONDONTWRITEBYTECODE", VERL, "-c", tests, cwd=workspace)
    outside = Samples()
    for _ in range(5):
        with outside.timing():
            command(VERL, "-c", tests, cwd=workspace)
    bench.timing("One grading of SymPy, with no sandbox", outside)
    command("sed", "-i", "s/x, r = divmod(x, b)/r, x = divmod(x, b)/", workspace / module)
    reload = "importlib.reload(sys.modules['sympy.ntheory.digits']).digits(35)"
    return {
        "task": {
            "workspace": str(workspace),
            "preload": "import importlib, sys; sys.path.insert(0, ''); import sympy",
            "submit": ["sympy/*.py", "!*/tests"],
            "grade": f"submission python -c '{tests}' && echo 1 || echo 0",
        },
        "calls": [
            ("bash", {"command": "grep -rn 'def digits' sympy/ntheory --include='*.py'"}),
            ("bash", {"command": f"sed -n 55,80p {module}"}),
            ("bash", {"command": f"grep -q 'r, x = div' {module} && sed -i 's/r, x = divmod/x, r = divmod/' {module}"}),
            ("python", {"code": reload}),
        ],
    }


def as_root(bench: Bench) -> dict:
    """Only root can write where the environment goes."""
    subprocess.run([VERL], stdout=sys.stderr)
    return {}


def run(bench: Bench) -> None:
    if subprocess.run([VERL], stdout=sys.stderr).returncode:
        bench.not_run("Waiting for sandboxes in a rollout step", ".ci/verl could not install verl")
        return
    for name, make_task in (("a small task", small_task), ("SymPy", sympy_task)):
        plan = make_task(bench) | {"counts": [16, 64], "steps": bench.pick(3, quick=1), "tokens_a_second": 100}
        plan["task"]["store"] = str(bench.directory())
        # verl imports Ray, which must not start.
        printed = command(
            "env", "RAY_ENABLE_AUTO_CONNECT=0", VERL, "-m", "bench.rollout_step", json.dumps(plan), cwd=ROOT
        )
        for count in plan["counts"]:
            steps = [step for step in map(json.loads, printed.splitlines()) if step["count"] == count]
            waiting = statistics.median(100 * (1 - step["generating"] / step["whole"]) for step in steps)
            case = f"{count} trajectories on {name}"
            bench.target(f"Waiting for sandboxes in a rollout step of {case}", waiting, "%", at_most=5)
            bench.timing(f"A rollout step of {case}", Samples(1000 * step["whole"] for step in steps))
            bench.timing(
                f"The mean trajectory's tools and grading, {case}", Samples(1000 * step["mean_wait"] for step in steps)
            )
