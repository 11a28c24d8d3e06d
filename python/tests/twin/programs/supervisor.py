"""Knows its children by PID and start time, as psutil does, and gives each round a deadline."""

import subprocess
import time
from pathlib import Path

import psutil
from rounds import TIMEOUT, rounds


def start_time(process):
    return Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()[19]


def start():
    child = psutil.Popen(["cat"], stdin=subprocess.PIPE)
    return child, start_time(child)


def clocks():
    return [time.clock_gettime(clock) for clock in (time.CLOCK_MONOTONIC, time.CLOCK_BOOTTIME)]


supervisor, children, before = psutil.Process(), [start() for _ in range(3)], clocks()
for _ in rounds():
    time.sleep(0.05)
    print("running", supervisor.is_running(), [child.is_running() for child, _ in children])
    print("started when they did", [start_time(child) == started for child, started in children])
    print("found", set(supervisor.children()) == {child for child, _ in children})
    replaced, _ = children.pop(1)
    replaced.terminate()
    print("ended", replaced.wait(TIMEOUT))
    children.append(start())
    earlier, before = before, clocks()
    print("in time", [0 < now - then < TIMEOUT for then, now in zip(earlier, before, strict=True)])
