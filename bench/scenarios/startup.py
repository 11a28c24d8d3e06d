"""A new sandbox with an empty workspace, in a store that is already open, against starting Python."""

import subprocess
import sys

import deltabox

from ..harness import Bench, Samples


def run(bench: Bench) -> None:
    opening, python = Samples(), Samples()
    with bench.sandbox("") as first:
        for _ in range(bench.pick(100, quick=10)):
            first.store.settle()
            with opening.timing():
                box = deltabox.Sandbox(store=first.store)
                answer = box.run_code("1")
            assert answer.text == "1"
            box.close()
            first.store.settle()
            with python.timing():
                subprocess.run([sys.executable, "-c", "pass"], check=True)
    name = "A warm `Sandbox()` to its first `run_code` answer"
    bench.timing(name, opening)
    bench.timing("`python -c pass`", python)
    bench.target(name, opening.p50 / python.p50, "× `python -c pass`", at_most=2)
