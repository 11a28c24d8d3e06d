"""Processes that use the vDSO in every way, to store under one kernel and go on under another.

As a program it is one boot of guest/test-kernels: `kernels.py DIRECTORY NUMBER [FIXTURE...]`.
"""

import platform
import sys
import time
from pathlib import Path

import deltabox
from conformance import harness
from support import execute, output, value

STATE = r"""
import ctypes, mmap, os, subprocess, sys, time

libc, vdso = ctypes.CDLL(None), ctypes.CDLL("linux-vdso.so.1")
libc.time.restype = libc.mmap.restype = ctypes.c_long
libc.time(None)
CLOCKS = [time.CLOCK_MONOTONIC, time.CLOCK_BOOTTIME, time.CLOCK_PROCESS_CPUTIME_ID, 6]  # the last is coarse
readings = [time.clock_gettime(clock) for clock in CLOCKS]

# As Go and glibc 2.41 use it, from Linux 6.11 on.
if getrandom := getattr(vdso, "__vdso_getrandom", None):
    getrandom.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_uint, ctypes.c_void_p, ctypes.c_size_t]
    parameters = (ctypes.c_uint32 * 16)()
    assert getrandom(None, 0, 0, parameters, -1) == 0
    state = libc.mmap(None, 4096, parameters[1], parameters[2], -1, 0)

def random_bytes():
    if not getrandom:
        return os.urandom(16)
    made = ctypes.create_string_buffer(16)
    assert getrandom(made, 16, 0, state, parameters[0]) == 16
    return made.raw

def vdso_address():
    return next(line for line in open("/proc/self/maps") if "[vdso]" in line).partition("-")[0]

def wall_clocks():
    pair = (ctypes.c_long * 2)()
    libc.gettimeofday(pair, None)  # which is looked up only now
    return [time.time(), time.clock_gettime(5), libc.time(None), pair[0]]

def check():
    global readings
    earlier, readings = readings, [time.clock_gettime(clock) for clock in CLOCKS]
    assert all(then <= now < then + 600 for then, now in zip(earlier, readings)), (earlier, readings)
    assert 0 < time.clock_getres(time.CLOCK_MONOTONIC) < 0.1 and libc.sched_getcpu() in os.sched_getaffinity(0)
    assert libc.backtrace((ctypes.c_void_p * 9)(), 9) > 1  # it loads a library, and reads the headers of all
    if (pid := os.fork()) == 0:
        os._exit(not time.monotonic() >= readings[0] or len(random_bytes()) != 16)
    assert os.waitpid(pid, 0)[1] == 0
    watcher.stdin.write(b"?")
    assert watcher.stdout.read(1) == b"?"

WATCHER = '''
import os, select, time
last = 0, 0
while True:
    now = time.monotonic(), time.process_time()
    assert now[0] >= last[0] and now[1] >= last[1]
    last = now
    if select.select([0], [], [], 0.02)[0]:
        os.write(1, os.read(0, 1))
'''
watcher = subprocess.Popen([sys.executable, "-S", "-c", WATCHER], stdin=-1, stdout=-1, bufsize=0)
random_bytes()
watcher.stdin.write(b"?"), watcher.stdout.read(1)
"""


def begin(box):
    execute(box, STATE)
    assert box.shell("word=kept").ok
    return box


def assert_goes_on(box):
    execute(box, "check()")
    before = time.time()
    clocks = [
        *value(box, "wall_clocks()"),
        float(box.shell("echo $EPOCHREALTIME").stdout),
        int(output(box, "date +%s")),
    ]
    assert all(before - 2 < reading < time.time() + 2 for reading in clocks), clocks
    assert box.shell("echo $word").stdout == "kept\n"


def go_on(stored, archive):
    """Uses a checkpoint from another kernel in every way, and saves a descendant. Gives where its vDSO now is."""
    box, twin = stored.fork(2, reseed=False)
    with box, twin:
        assert value(box, "random_bytes()") != value(twin, "random_bytes()")
        assert_goes_on(box)
        box.files.write("changed", "")
        later = box.checkpoint()
        assert_goes_on(box)
        later.evict()
        box.rollback(later)
        assert_goes_on(box)
        box.checkpoint().save(archive)
        return value(box, "vdso_address()")


def boot(directory, number, fixtures):
    with deltabox.Store(directory / "store", spares=False) as store:
        if number == 0:
            with begin(deltabox.Sandbox(store=store)) as box:
                box.checkpoint().save(directory / "0.deltabox")
                address = value(box, "vdso_address()")
        else:
            address = go_on(store.load(directory / f"{number - 1}.deltabox"), directory / f"{number}.deltabox")
        print(f"Linux {platform.release()}: the processes have the vDSO at {address}")
        for name in fixtures:
            if number > 0:
                with store.get(f"{name}-{number - 1}").fork(reseed=False)[0] as box:
                    harness.check_and_damage(box)
            with deltabox.Sandbox(store=store) as box:
                output(box, "mkdir src; echo 'ANSWER = 42' > src/answer.py; echo hello > README")
                harness.install(box, "net")
                harness.set_up(box, name)
                checkpoint = box.checkpoint(f"{name}-{number}")
            checkpoint.persist()
            checkpoint.evict()


if __name__ == "__main__":
    boot(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3:])
