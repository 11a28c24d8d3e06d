"""A like process outside any sandbox: the same Python, after the same setup."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from ..harness import Bench, Samples
from ..machine import command

WORKER = ["-c", Path(__file__).with_name("worker.py").read_text()]


class BareProcess(subprocess.Popen):
    def __init__(self, setup: str, directory: Path, *, python: Sequence = (sys.executable,), **options: object) -> None:
        super().__init__(
            [*python, *WORKER], cwd=directory, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, **options
        )
        self.ask("None", after=setup)

    def ask(self, expression: str, *, after: str = ""):
        print(json.dumps([after, expression]), file=self.stdin, flush=True)
        return json.loads(self.stdout.readline())

    def forks(self, samples: int, count: int = 1, work: str = "None") -> Samples:
        """Timed inside the process, in a tight loop, after one round to warm up."""
        return Samples(self.ask(f"[fork_round_trip({count}, lambda: {work}) for _ in range({samples + 1})]")[1:])


def copy(source: Path, target: Path) -> Path:
    command("cp", "--archive", "--reflink=auto", "--no-target-directory", source, target)
    return target


def floor(bench: Bench, setup: str, *, huge_pages: bool = False) -> Samples:
    """A bare os.fork(), until the child's first answer. The best of three processes counts, since they vary."""
    environment = os.environ | {"GLIBC_TUNABLES": f"glibc.malloc.hugetlb={huge_pages:d}"}
    runs = []
    for _ in range(3):
        with BareProcess(setup, bench.directory(), env=environment) as process:
            runs.append(process.forks(bench.pick(100, quick=20)))
    return min(runs, key=lambda samples: samples.p50)
