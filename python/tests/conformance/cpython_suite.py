"""Compares CPython's regression tests in a sandbox left alone and in one that is checkpointed and rolled back."""

import argparse
import collections
import dataclasses
import json
import re
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

from known_differences import explanation

import deltabox

GROUPS = {
    "processes": ("threading", "subprocess", "socket", "signal", "select"),
    "files": (
        *("os", "posix", "stat", "fcntl", "mmap", "io", "fileio", "file", "bufio"),
        *("posixpath", "genericpath", "pathlib", "unicode_file", "glob", "tempfile", "shutil"),
        *("filecmp", "fileinput", "linecache", "tarfile", "zipfile", "zipimport"),
        *("sqlite3", "dbm", "dbm_dumb", "dbm_ndbm", "shelve", "mailbox"),
    ),
}
PYTHON = Path("/usr/bin/python3")
SYSTEM_TESTS = Path("/usr/lib", PYTHON.resolve().name, "test")
OWN_TESTS = Path(sysconfig.get_path("stdlib"), "test")
RUNNER = Path(__file__).parent / "programs" / "run_cases.py"

INTERVALS = {"processes": 0.1, "files": 0.02}
FEWEST_CHECKPOINTS = 50
"""A module that is over before it has met so many is run again."""
HANG = 90
"""Seconds after which a case that has not ended counts as hung."""
REPEAT = 5
"""Seconds for which a differing case is repeated. One more run of a short case would meet no checkpoint."""


def locate(module, more_tests=None):
    """The module's file or package. Debian leaves out test_sqlite3, so a Python of the same version may supply it."""
    directories = [SYSTEM_TESTS, more_tests or OWN_TESTS]
    if not more_tests and OWN_TESTS.parent.name != SYSTEM_TESTS.parent.name:
        directories.pop()
    paths = (directory / f"test_{module}{suffix}" for directory in directories for suffix in (".py", ""))
    return next((path for path in paths if path.exists()), None)


@dataclasses.dataclass
class Run:
    """Some cases of a module, run in one kind of sandbox. With no interval it is left alone."""

    store: deltabox.Store
    source: Path
    interval: float | None = None
    outcomes: dict = dataclasses.field(default_factory=lambda: collections.defaultdict(dict))
    """{case: {outcome: its traceback or reason}}"""
    checkpoints: int = 0
    refusals: collections.Counter = dataclasses.field(default_factory=collections.Counter)

    def perform(self, only=None, seconds=0):
        """A case that hangs or ends the interpreter has that for its outcome, and a new sandbox runs the rest."""
        module = self.source.stem.removeprefix("test_")
        while self._attempt({"module": module, "only": only, "except": list(self.outcomes), "seconds": seconds}):
            pass
        return self

    def add(self, other):
        for case, outcomes in other.outcomes.items():
            self.outcomes[case] |= outcomes
        self.checkpoints += other.checkpoints
        self.refusals += other.refusals

    def _attempt(self, order):
        with deltabox.Sandbox(store=self.store) as box:
            box.run("mkdir cwd more-tests; touch journal")
            if self.source.parent != SYSTEM_TESTS:
                box.files.upload(self.source, f"more-tests/{self.source.name}")
            box.files.upload(RUNNER, RUNNER.name)
            box.files.write("order", json.dumps(order))
            status = self._watch(box, box.start(f"cd cwd; exec {PYTHON} ../{RUNNER.name} ../order </dev/null &>../log"))
            entries = [json.loads(line) for line in box.files.read("journal").splitlines()]
            log = box.files.read_bytes("log")[-2000:].decode(errors="replace")
        for case, outcome, detail in entries:
            if outcome != "started":
                self.outcomes[case].setdefault(outcome, detail)
        if entries and entries[-1][1] == "started":
            self.outcomes[entries[-1][0]]["hang" if status is None else "crash"] = f"status {status}\n{log}"
            return True
        if status != 0:
            raise RuntimeError(f"{self.source.name} ended with status {status} outside any case:\n{log}")
        return False

    def _watch(self, box, process):
        """The exit status, or None for a hang."""
        journal, deadline = None, time.monotonic() + HANG
        while (status := process.wait(self.interval or 1)) is None:
            try:
                if self.interval:
                    self._disturb(box)
            except deltabox.DeltaBoxError as error:
                raise RuntimeError(f"at {box.files.read('journal').splitlines()[-1:]}") from error
            if time.monotonic() > deadline:
                earlier, journal = journal, box.files.read_bytes("journal")
                if journal == earlier:
                    break
                deadline = time.monotonic() + HANG
        return status

    def _disturb(self, box):
        try:
            checkpoint = box.checkpoint()
        except deltabox.UnsupportedState as refusal:
            self.refusals[re.sub(r"\d+", "N", str(refusal))] += 1
            return
        box.rollback(checkpoint)
        checkpoint.release()
        self.checkpoints += 1


@dataclasses.dataclass
class Difference:
    case: str
    alone: dict
    disturbed: dict
    counts: bool
    """Whether it is put down to the rollbacks, and not to chance."""

    @property
    def cause(self):
        return explanation(self.case, "".join(self.disturbed.values()))

    @property
    def is_fault(self):
        return self.counts and not self.cause

    def __str__(self):
        verdict = self.cause or ("UNEXPLAINED" if self.counts else "put down to chance when repeated")
        line = f"{self.case}: {'/'.join(self.alone)} alone, {'/'.join(self.disturbed)} with rollbacks: {verdict}"
        details = [] if self.cause else [*self.alone.values(), *self.disturbed.values()]
        return "\n".join([line, *filter(None, details)])


@dataclasses.dataclass
class Comparison:
    alone: Run
    disturbed: Run
    differences: list

    def __str__(self):
        tally = collections.Counter(outcome for outcomes in self.alone.outcomes.values() for outcome in outcomes)
        return "\n  ".join(
            [
                f"{self.alone.source.stem}: {len(self.alone.outcomes)} cases"
                f" (alone: {', '.join(f'{count} {outcome}' for outcome, count in tally.most_common())}),"
                f" {self.disturbed.checkpoints} checkpoints, {self.disturbed.refusals.total()} refused,"
                f" {len(self.differences)} differences",
                *(f"refused {count} times: {cause}" for cause, count in self.disturbed.refusals.most_common()),
                *map(str, self.differences),
            ]
        )


def compare(store, source, interval, *, strict=False, fewest_checkpoints=0):
    alone, disturbed = Run(store, source).perform(), Run(store, source, interval).perform()
    for _ in range(fewest_checkpoints):
        if disturbed.checkpoints < fewest_checkpoints:
            disturbed.add(Run(store, source, interval).perform())
    differences = []
    for case in sorted(alone.outcomes.keys() | disturbed.outcomes.keys()):
        first, second = alone.outcomes.get(case, {}), disturbed.outcomes.get(case, {})
        if first.keys() != second.keys():
            counts = _counts(store, source, interval, case, second if strict else None)
            differences.append(Difference(case, first, second, counts))
    return Comparison(alone, disturbed, differences)


def _counts(store, source, interval, case, disturbed):
    """Whether rollbacks bring an outcome that the case never has when left alone: those given, or else new ones.

    A fault that needs a checkpoint between two given calls seldom comes again, so it is strict to give the outcomes.
    """
    alone = Run(store, source).perform([case], REPEAT).outcomes[case]
    if disturbed is None:
        disturbed = Run(store, source, interval).perform([case], REPEAT).outcomes[case]
    # The set-up of a class is no case, and cannot be run by itself.
    return not alone or not disturbed or bool(disturbed.keys() - alone.keys())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("modules", nargs="*", default=GROUPS, help=f"modules or groups; default: {' '.join(GROUPS)}")
    parser.add_argument("--interval", type=float, help=f"seconds of running between rollbacks; default: {INTERVALS}")
    parser.add_argument("--more-tests", type=Path, help=f"a Lib/test directory for modules that {SYSTEM_TESTS} lacks")
    options = parser.parse_args()
    failed = False
    with tempfile.TemporaryDirectory() as directory, deltabox.Store(directory) as store:
        for module in (module for name in options.modules for module in GROUPS.get(name, [name])):
            if source := locate(module, options.more_tests):
                group = "files" if module in GROUPS["files"] else "processes"
                interval = options.interval or INTERVALS[group]
                comparison = compare(
                    store, source, interval, strict=group == "files", fewest_checkpoints=FEWEST_CHECKPOINTS
                )
                print(comparison, flush=True)
                failed |= any(difference.is_fault for difference in comparison.differences)
            else:
                print(f"test_{module}: not found. Install libpython3.11-testsuite, or give --more-tests.", flush=True)
                failed = True
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
