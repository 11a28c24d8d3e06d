"""Runs a program twice: through disturbances, and left alone.

A program works in rounds, and ends each with the line `round N`. It stops after round $ROUNDS, or after the first one
that finds /tmp/twin/stop. The disturbed twin goes first, and is stopped only after the last disturbance. The other
then does as many rounds. So on a machine of any speed, every disturbance falls inside the run.
"""

import dataclasses
import json
import re
import shlex
import time

from support import IN_GUEST, PATIENCE

SLOWNESS = 10 if IN_GUEST else 1
SIZE = 1 if IN_GUEST else 4
"""Programs multiply their work by it."""
TIMEOUT = 30 if IN_GUEST else 5
"""The seconds that programs with a watchdog give it. A clone's clocks may leap by 2."""
DISTURBANCES_A_ROUND = 6


@dataclasses.dataclass(frozen=True)
class Program:
    command: str
    prepare: str = "true"
    tools: tuple = ()
    packages: tuple = ()
    libraries: tuple = ()
    go: tuple = ()
    """The Go programs to build into the workspace."""
    varying: tuple = ()
    """Patterns of the paths that differ between two runs anywhere. The program's output vouches for those."""
    has_watchdog: bool = False


@dataclasses.dataclass
class Outcome:
    exit_code: int | None
    """None if it hung."""
    output: list
    files: dict


class Run:
    """A program that has been started in a timeline. Its output goes to a file, which follows it into any clone."""

    def __init__(self, timeline, program, rounds=0):
        self.timeline, self.program = timeline, program
        self._env = {"ROUNDS": rounds, "SIZE": SIZE, "TIMEOUT": TIMEOUT, "PATIENCE": PATIENCE}
        self._env |= {"PYTHONUNBUFFERED": 1, "PYTHONDONTWRITEBYTECODE": 1}
        self._env = {name: str(value) for name, value in self._env.items()}
        self._succeed(f"mkdir /tmp/twin && touch /tmp/twin/output /tmp/twin/status && {program.prepare}")
        timeline.box.start(f"{program.command} </dev/null &>/tmp/twin/output; echo $? >/tmp/twin/status", env=self._env)

    def exit_code(self):
        status = self.timeline.box.files.read("/tmp/twin/status")
        return int(status) if status else None

    def rounds(self):
        return len(re.findall(r"^round \d+$", self._output(), re.MULTILINE))

    def wait_for_round(self, number):
        """False if the program ends or hangs before it."""
        deadline = time.monotonic() + 2 * PATIENCE
        while self.rounds() < number:
            if self.exit_code() is not None or time.monotonic() > deadline:
                return self.rounds() >= number
            time.sleep(0.01 * SLOWNESS)
        return True

    def stop(self):
        self.timeline.box.files.write("/tmp/twin/stop", "")

    def outcome(self):
        while self.wait_for_round(self.rounds() + 1):
            pass
        files = self._succeed(shlex.join(["python3", "-S", "programs/manifest.py", *self.program.varying]))
        return Outcome(self.exit_code(), self._output().splitlines(), json.loads(files))

    def _output(self):
        return self.timeline.box.files.read("/tmp/twin/output")

    def _succeed(self, command):
        result = self.timeline.box.run(command, env=self._env, timeout=4 * PATIENCE)
        assert result.ok, result
        return result.stdout


def disturb(run, plan, chance):
    """Does each thing of the plan at a random moment, and stops the program. Gives how many it lived through."""
    timeline, survived = run.timeline, 0
    # Some states, such as a connection that waits to be accepted, are refused until they end.
    timeline.patience = PATIENCE / 3
    if not run.wait_for_round(1):
        return survived
    # The first round includes the program's start.
    start, reached = time.monotonic(), run.rounds() + 1
    run.wait_for_round(reached)
    longest_gap = max(2 * (time.monotonic() - start) / DISTURBANCES_A_ROUND, 0.02 * SLOWNESS)
    for kind in plan:
        time.sleep(chance.uniform(0, longest_gap))
        print(f"{kind} in round {run.rounds() + 1}")
        if chance.random() < 0.75:
            timeline.write()
        if kind == "rewind":
            timeline.rewind(lambda: time.sleep(chance.uniform(1, 4) * longest_gap))
        elif kind == "late":
            timeline.rewind(lambda: time.sleep(TIMEOUT + 1 if run.program.has_watchdog else 2.5))
        else:
            getattr(timeline, kind)()
        if run.exit_code() is not None:
            break
        survived += 1
        # However busy the machine is, the disturbances spread over several rounds.
        if survived % DISTURBANCES_A_ROUND == 0:
            if not run.wait_for_round(reached + 1):
                break
            reached = run.rounds()
    else:
        run.wait_for_round(run.rounds() + 1)  # and so one whole round comes after them
    run.stop()
    return survived
