"""The init of the soak's namespaces. It runs programs on one store, kills some, and audits what they leave."""

import contextlib
import os
import random
import subprocess
import sys
from pathlib import Path

from program import assert_state, install

import deltabox
from environments import Environment
from ledger import Ledger
from stored import allocated, block_files
from support import live_processes, wait_until


def is_alone():
    with contextlib.suppress(ChildProcessError):
        os.waitpid(-1, os.WNOHANG)
    return [pid for pid, _ in live_processes()] == [1]


def run_program(prefix, seed, lines_before_kill):
    """Gives what it said."""
    command = [prefix / "bin/python", Path(__file__).with_name("program.py"), seed]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as program:
        lines = []
        for line in program.stdout:
            lines.append(line.rstrip("\n"))
            if len(lines) == lines_before_kill:
                program.kill()
    assert program.returncode == 0 or (lines_before_kill and len(lines) >= lines_before_kill), "\n".join(lines)
    assert not any("Traceback" in line or "panic" in line for line in lines), "\n".join(lines)
    return lines


def check(checkpoint):
    with checkpoint.fork()[0] as fork:
        assert_state(fork, checkpoint)


def main(directory, seed, rounds):
    assert os.getpid() == 1
    chance, ledger, path = random.Random(seed), Ledger(check), Path(os.environ["DELTABOX_HOME"])
    environment = Environment(directory / "environment")
    install(environment.packages, 0)
    prefix, faults = environment.prefix, 0
    for round in range(rounds):
        lines = run_program(prefix, f"{seed} {round}", chance.randrange(3, 30) if round % 2 else None)
        wait_until(is_alone, live_processes)
        ledger.read(lines)
        faults += sum(line.startswith("doing") for line in lines) // 2
        prefix = prefix.rename(directory / f"environment-{round}")
        ledger.audit(path)

    with deltabox.Store(path) as store:
        for checkpoint in store.checkpoints():
            checkpoint.release()
        store.gc()
    assert is_alone() and block_files(path) == [] and allocated(path) < 1 << 16
    assert str(path) not in Path("/proc/self/mountinfo").read_text()
    print(f"{rounds} programs, {faults} faults, {ledger.confirmed} checkpoints persisted")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]))
