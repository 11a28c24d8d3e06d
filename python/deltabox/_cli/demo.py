"""deltabox demo: a greedy search for the edits that make a package's tests pass."""

from __future__ import annotations

import ast
import contextlib
import difflib
import statistics
import time
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from .. import Checkpoint, DeltaBoxError, Sandbox
from .demo_project import FILES, TARGET, WARM_UP

_SWAPS = {" <= ": (" > ", " == ", " < "), " + ": (" * ", " - "), " False": (" True",), " True": (" False",)}


class Node(NamedTuple):
    """A state of the search."""

    passed: int
    total: int
    checkpoint: Checkpoint


class Clock:
    def __init__(self) -> None:
        self.milliseconds: dict[str, list[float]] = defaultdict(list)

    @contextlib.contextmanager
    def timing(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.milliseconds[name].append((time.perf_counter() - start) * 1000)


def main(store: str | None) -> int:
    clock = Clock()
    with Sandbox(store=store) as box:
        for path, text in FILES.items():
            box.files.write(path, text)
        with clock.timing("load the database, once"):
            _answer(box, WARM_UP)
        print("A live Python holds a database of 200,000 rows. The tests change it, so each try needs a fresh one.")
        best = _evaluate(box, clock)
        print(f"At the start, {best.passed} of {best.total} tests pass.")

        search_round = _round_of_forks
        while best.passed < best.total:
            box.rollback(best.checkpoint)
            edits = list(_edits(box.files.read(TARGET)))
            leader = max(search_round(box, best, edits, clock), key=lambda node: node.passed)
            if leader.passed <= best.passed:
                print("No edit helps.")
                return 1
            best, search_round = leader, _round_of_rollbacks

        box.rollback(best.checkpoint)
        _show_winner(best, box.files.read(TARGET), clock)
    return 0


def _edits(source: str) -> Iterator[tuple[str, str]]:
    """Every change of one operator or constant: the new line, and the whole new source."""
    for line in source.splitlines():
        for old, replacements in _SWAPS.items():
            for new in replacements if old in line else ():
                changed = line.replace(old, new)
                yield changed.strip(), source.replace(line, changed)


def _round_of_forks(box: Sandbox, start: Node, edits: list[tuple[str, str]], clock: Clock) -> Iterator[Node]:
    print(f"\nTrying {len(edits)} edits, each in a fork:")
    with clock.timing(f"fork {len(edits)} ways, until all answer"):
        forks = start.checkpoint.fork(len(edits))
        for fork in forks:
            _answer(fork, "1")
    for fork, edit in zip(forks, edits, strict=True):
        with fork:
            yield _try(fork, *edit, clock)


def _round_of_rollbacks(box: Sandbox, start: Node, edits: list[tuple[str, str]], clock: Clock) -> Iterator[Node]:
    print(f"\nGoing on from the best. Trying {len(edits)} edits in one sandbox, with a rollback before each:")
    for edit in edits:
        with clock.timing("roll back, until Python answers"):
            box.rollback(start.checkpoint)
            _answer(box, "1")
        yield _try(box, *edit, clock)


def _try(box: Sandbox, line: str, source: str, clock: Clock) -> Node:
    box.files.write(TARGET, source)
    node = _evaluate(box, clock)
    print(f"  {node.passed} of {node.total} pass   {line}")
    return node


def _evaluate(box: Sandbox, clock: Clock) -> Node:
    """The checkpoint comes before the tests, so it has the edit and an unused database."""
    with clock.timing("checkpoint"):
        checkpoint = box.checkpoint()
    passed, total = ast.literal_eval(_answer(box, "run_tests()"))
    return Node(passed, total, checkpoint)


def _answer(box: Sandbox, source: str) -> str:
    execution = box.run_code(source, timeout=60)
    if execution.error:
        raise DeltaBoxError(f"the demo's code failed in the sandbox:\n{execution.error.traceback}")
    return execution.text or ""


def _show_winner(best: Node, source: str, clock: Clock) -> None:
    print(f"\nThe winner passes {best.passed} of {best.total} tests:\n")
    before, after = FILES[TARGET].splitlines(), source.splitlines()
    for line in difflib.unified_diff(before, after, f"a/{TARGET}", f"b/{TARGET}", n=1, lineterm=""):
        print(f"  {line}")
    print("\nMeasured just now:")
    for name, samples in clock.milliseconds.items():
        note = f"  (median of {len(samples)})" if len(samples) > 1 else ""
        print(f"  {name:34}{statistics.median(samples):8.2f} ms{note}")
