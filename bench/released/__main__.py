"""Compares this tree with another, such as the one that `make released` builds. Prints a Markdown table."""

import argparse
import contextlib
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from .. import machine
from ..baselines.bare import BareProcess
from .scenarios import SCENARIOS

ROOT = Path(__file__).resolve().parents[2]
FEWEST_ROUNDS = 5

START = """
import deltabox
from bench.released.scenarios import SCENARIOS
from pathlib import Path
assert Path(deltabox.__file__).is_relative_to({tree!r}), deltabox.__file__
store = deltabox.Store("store")
"""


def worker(tree: Path, directory: Path) -> BareProcess:
    """A process can load only one engine, so each tree has its own."""
    directory.mkdir()
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(tree), str(ROOT)])}
    return BareProcess(START.format(tree=str(tree)), directory, env=env)


def measure(workers: list[BareProcess], name: str, seconds: float) -> list[list[dict[str, float]]]:
    """Each worker's samples. They take turns, and turns at going first, so that both meet the same noise."""
    for each in workers:
        start = f"Path({name!r}).mkdir(); rounds = SCENARIOS[{name!r}].rounds(store, Path({name!r}).resolve())"
        each.ask("next(rounds)", after=start)  # the first round warms the caches
    samples: list[list[dict[str, float]]] = [[], []]
    deadline = time.monotonic() + seconds
    while len(samples[0]) < FEWEST_ROUNDS or time.monotonic() < deadline:
        for side in (0, 1) if len(samples[0]) % 2 else (1, 0):
            samples[side].append(workers[side].ask("next(rounds), store.settle()")[0])
    for each in workers:
        each.ask("None", after="rounds.close(); [each.release() for each in store.checkpoints()]; store.settle()")
    return samples


def rows(name: str, samples: list[list[dict[str, float]]]) -> Iterator[list[str]]:
    scenario = SCENARIOS[name]
    for part in samples[0][0]:
        theirs, ours = (statistics.median(sample[part] for sample in side) for side in samples)
        figures = [f"{figure:,.{0 if figure >= 100 else 2}f} {scenario.unit}" for figure in (theirs, ours)]
        verdict = ["", ""]
        if scenario.target:
            verdict = [f"at most {scenario.target:g}", "yes" if ours / theirs <= scenario.target else "**no**"]
        yield [f"{scenario.title}: {part}", *figures, f"{ours / theirs:.2f}", *verdict, str(len(samples[0]))]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.released", description=__doc__)
    parser.add_argument("other", type=Path, help="the other tree's `python` directory, with its engine built")
    parser.add_argument("scenarios", nargs="*", metavar="SCENARIO", help=f"default: all of {', '.join(SCENARIOS)}")
    parser.add_argument("--seconds", type=float, default=7, help="how long to sample each scenario")
    parser.add_argument("--directory", type=Path, help="where to put the stores; default: the temporary directory")
    options = parser.parse_intermixed_args()
    if unknown := set(options.scenarios) - set(SCENARIOS):
        parser.error(f"no such scenario: {', '.join(sorted(unknown))}")
    if not (options.other / "deltabox/_native").is_dir():
        parser.error(f"{options.other} has no built deltabox package")
    with contextlib.ExitStack() as cleanup:
        scratch = Path(cleanup.enter_context(tempfile.TemporaryDirectory(dir=options.directory)))
        trees = {"other": options.other.resolve(), "this": ROOT / "python"}
        workers = [cleanup.enter_context(worker(tree, scratch / side)) for side, tree in trees.items()]
        print(f"{machine.describe(scratch)}\n")
        print("| Measure | Released | This tree | Ratio | Target | Met | Samples |\n" + 7 * "| --- " + "|")
        for name in options.scenarios or SCENARIOS:
            if reason := SCENARIOS[name].lack():
                print(f"{name} is not run: {reason}", file=sys.stderr)
                continue
            for row in rows(name, measure(workers, name, options.seconds)):
                print(f"| {' | '.join(row)} |", flush=True)


main()
