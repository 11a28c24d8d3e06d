"""What the Python programs have in common. twins.py says what a round is."""

import itertools
import os
import subprocess
import sys

SIZE, TIMEOUT, PATIENCE = (int(os.environ[name]) for name in ("SIZE", "TIMEOUT", "PATIENCE"))


def rounds():
    for number in itertools.count(1):
        yield number
        print("round", number)
        if number == int(os.environ["ROUNDS"]) or os.path.exists("/tmp/twin/stop"):
            return


def another_process(*arguments):
    """This program again, to be talked to in lines."""
    command = [sys.executable, sys.argv[0], *arguments]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1)
