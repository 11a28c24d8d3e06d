"""Runs cases of one of CPython's regression test modules inside a sandbox, and appends what happens to a journal.

The order, a JSON file, has `module`, `only` (ids, or null for all), `except` (ids), and `seconds` for which to repeat.
"""

import importlib
import json
import os
import pkgutil
import socket
import sys
import time
import unittest
from pathlib import Path

import test
from test import support

JOURNAL = "/workspace/journal"
RUNNER = os.getpid()


def note(case, outcome, detail=""):
    if os.getpid() == RUNNER:
        with open(JOURNAL, "a") as journal:  # some tests count or close descriptors, so none is kept
            journal.write(json.dumps([case.id(), outcome, detail]) + "\n")


class Journal(unittest.TestResult):
    KINDS = ("errors", "failures", "unexpectedSuccesses", "expectedFailures", "skipped")
    OUTCOMES = ("error", "fail", "unexpected success", "expected failure", "skip")

    def startTest(self, case):
        self._note_fixtures()
        note(case, "started")

    def stopTest(self, case):
        found = list(self._take()) or [("pass", (case, ""))]
        outcome, entry = found[0]
        note(case, outcome, entry[1] if isinstance(entry, tuple) else "")

    def stopTestRun(self):
        self._note_fixtures()

    def _note_fixtures(self):
        """What comes between two cases is from the set-up or tear-down of a class or module."""
        for outcome, (fixture, detail) in self._take():
            note(fixture, outcome, detail)

    def _take(self):
        for kind, outcome in zip(self.KINDS, self.OUTCOMES, strict=True):
            while getattr(self, kind):
                yield outcome, getattr(self, kind).pop(0)


def cases_of(suite):
    for member in suite:
        yield from cases_of(member) if isinstance(member, unittest.TestSuite) else [member]


def load(name):
    """A package's own loader looks only inside the standard library, so its modules are loaded one by one."""
    module = importlib.import_module(name)
    if hasattr(module, "__path__"):
        parts = [part.name for part in pkgutil.iter_modules(module.__path__) if part.name.startswith("test_")]
        return [case for part in parts for case in load(f"{name}.{part}")]
    loader = unittest.TestLoader()
    suite = loader.loadTestsFromModule(module)
    assert not loader.errors, loader.errors
    return cases_of(suite)


def main():
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "this is not a sandbox without a network"
    order = json.loads(Path(sys.argv.pop()).read_text())
    support.use_resources, support.verbose = [], 0  # as regrtest has them: no network, no huge files
    test.__path__.append("/workspace/more-tests")
    deadline = time.monotonic() + order["seconds"]
    while True:
        suite = unittest.TestSuite(
            case
            for case in load(f"test.test_{order['module']}")
            if case.id() not in order["except"] and (order["only"] is None or case.id() in order["only"])
        )
        journal = Journal()
        suite.run(journal)
        journal.stopTestRun()
        if time.monotonic() >= deadline:
            return


if __name__ == "__main__":
    main()
