"""What every scenario uses: sandboxes, timing, and a place for its findings."""

import contextlib
import dataclasses
import math
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import deltabox

from .machine import CACHE, command

MIB = 2**20


class Samples(list[float]):
    """Durations in milliseconds."""

    @contextlib.contextmanager
    def timing(self) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.append((time.perf_counter() - start) * 1000)

    @property
    def p50(self) -> float:
        return statistics.median(self)

    @property
    def p99(self) -> float:
        return sorted(self)[math.ceil(0.99 * len(self)) - 1]


@dataclasses.dataclass
class Operation:
    """Samples of one kind of call: until the interpreter's first answer after it, and the call alone."""

    answered: Samples = dataclasses.field(default_factory=Samples)
    blocking: Samples = dataclasses.field(default_factory=Samples)
    next_step: Samples = dataclasses.field(default_factory=Samples)  # where deferred page faults would show
    spare_hits: int = 0
    spare_misses: int = 0

    def checkpoint(self, box: deltabox.Sandbox, counter: int) -> deltabox.Checkpoint:
        return self._measure(box, box.checkpoint, counter)

    def rollback(self, box: deltabox.Sandbox, target: deltabox.Checkpoint, counter: int) -> None:
        before = box.store.stats()
        self._measure(box, lambda: box.rollback(target), counter)
        after = box.store.stats()
        self.spare_hits += after.spare_hits - before.spare_hits
        self.spare_misses += after.spare_misses - before.spare_misses

    def _measure(self, box: deltabox.Sandbox, call: Callable, counter: int):
        start = time.perf_counter()
        result = call()
        returned = time.perf_counter()
        answer = box.run_code("counter")
        answered = time.perf_counter()
        if answer.text != str(counter):
            raise RuntimeError(f"the interpreter should be at step {counter}: {answer}")
        self.blocking.append((returned - start) * 1000)
        self.answered.append((answered - start) * 1000)
        return result


def ask(box: deltabox.Sandbox, source: str) -> str | None:
    execution = box.run_code(source, timeout=600)
    if not execution.ok:
        raise RuntimeError(execution.error.traceback if execution.error else f"timed out: {source}")
    return execution.text


def expect(box: deltabox.Sandbox, source: str, expected: str | None) -> None:
    if (answer := ask(box, source)) != expected:
        raise RuntimeError(f"{source} gave {answer}, and should give {expected}")


def stored(store: deltabox.Store) -> int:
    """The bytes that a store's vault takes on disk."""
    store.settle()
    return on_disk(store.path / "deltabox-data")


def occupied(store: deltabox.Store) -> int:
    """The bytes that all of a store takes on disk, with the layers of its sandboxes."""
    store.settle()
    return on_disk(store.path)


def on_disk(directory: Path) -> int:
    """As `du` counts. Overlayfs makes directories that their owner can read only from a user namespace."""
    return int(command("unshare", "--map-root-user", "du", "--summarize", "--block-size=1", directory).split()[0])


class Bench(contextlib.ExitStack):
    """One run of one scenario."""

    def __init__(self, quick: bool, from_root: dict | str = "needs root") -> None:
        super().__init__()
        self.quick, self._from_root = quick, from_root
        CACHE.mkdir(parents=True, exist_ok=True)
        self.scratch = Path(self.enter_context(tempfile.TemporaryDirectory(dir=CACHE, prefix="scratch-")))
        self.findings = {"targets": [], "timings": [], "plots": []}

    def from_root(self, name: str) -> dict | None:
        """What the scenario's `as_root` gave. If that did not run, the row `name` says why."""
        if isinstance(self._from_root, str):
            self.not_run(name, self._from_root)
            return None
        return self._from_root

    def pick(self, full, *, quick):
        return quick if self.quick else full

    def rounds(self, most: int, *, seconds: float = math.inf) -> Iterator[int]:
        """Counts from 1. Once the time is up it stops early, but not before the third round."""
        most, seconds = self.pick((most, seconds), quick=(max(most // 10, 3), seconds / 4))
        deadline = time.monotonic() + seconds
        for n in range(1, most + 1):
            yield n
            if n >= 3 and time.monotonic() > deadline:
                return

    def directory(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))

    @contextlib.contextmanager
    def sandbox(self, setup: str, workspace: Path | None = None, *, spares: bool = True) -> Iterator[deltabox.Sandbox]:
        """A sandbox that has run `setup`, in a store of its own. It has the default budget."""
        with deltabox.Store(self.directory(), spares=spares) as store:
            box = deltabox.Sandbox(workspace, store=store)
            ask(box, setup)
            yield box

    def timing(self, name: str, measured: Samples | Operation) -> None:
        samples = measured.answered if isinstance(measured, Operation) else measured
        entry = {"name": name, "samples": len(samples), "p50_ms": samples.p50, "p99_ms": samples.p99}
        if isinstance(measured, Operation):
            entry |= {"blocking_p50_ms": measured.blocking.p50, "blocking_p99_ms": measured.blocking.p99}
            if measured.next_step:
                entry["next_step_p50_ms"] = measured.next_step.p50
            if tries := measured.spare_hits + measured.spare_misses:
                entry["spare_hit_rate"] = measured.spare_hits / tries
        self.findings["timings"].append(entry)

    def target(self, name: str, figure: float, unit: str, **bound: float | None) -> None:
        """`bound` is one of at_most, at_least and under; with none, the figure is only reported."""
        entry = {"name": name, "figure": figure, "unit": unit}
        for kind, limit in bound.items():
            if limit is None:
                continue
            met = {"at_most": figure <= limit, "at_least": figure >= limit, "under": figure < limit}[kind]
            entry |= {"target": f"{kind.replace('_', ' ')} {limit:g}", "met": met}
        self.findings["targets"].append(entry)

    def against_floor(self, name: str, measured: Samples | Operation, floor: Samples, **bound: float | None) -> None:
        samples = measured.answered if isinstance(measured, Operation) else measured
        self.timing(name, measured)
        self.target(name, samples.p50 / floor.p50, "× the floor", **bound)

    def not_run(self, name: str, reason: object) -> None:
        self.findings["targets"].append({"name": name, "not_run": str(reason)})

    def plot(self, name: str, x_label: str, xs: list[int], lines: dict[str, list[float]], *, log: bool) -> None:
        self.findings["plots"].append({"name": name, "x_label": x_label, "xs": xs, "lines": lines, "log": log})
