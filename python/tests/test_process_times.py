"""Start times stay and CPU times go on, although the kernel counts both anew in a clone."""

import random
import subprocess
import time

import pytest

from support import execute, output, require_criu, value, wait_until

READINGS = """
import os, resource, subprocess, sys, threading, time

def burn(seconds=0.05):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass

def fields(text):
    return [None] * 3 + text.rpartition(")")[2].split()

def cpu():
    used = lambda who: resource.getrusage(who)[:2]
    return [
        time.process_time(),
        time.thread_time(),
        time.clock_gettime(time.pthread_getcpuclockid(worker.ident)),
        *os.times()[:4],
        *used(resource.RUSAGE_SELF),
        *used(resource.RUSAGE_THREAD),
        *used(resource.RUSAGE_CHILDREN),
        *(int(field) / 100 for field in fields(open("/proc/self/stat").read())[14:18]),
        *(int(field) / 100 for field in fields(open(f"/proc/self/task/{worker.native_id}/stat").read())[14:16]),
    ]

def starts():
    paths = ["/proc/self/stat", f"/proc/{child.pid}/stat", f"/proc/self/task/{worker.native_id}/stat", "/proc/1/stat"]
    booted = [line for line in open("/proc/stat") if line.startswith("btime")]
    return [fields(open(path).read())[22] for path in paths] + booted

burnt = threading.Event()
worker = threading.Thread(target=lambda: (burn(), burnt.set(), threading.Event().wait()), daemon=True)
worker.start()
burnt.wait()
burn()
subprocess.run([sys.executable, "-c", "sum(range(3_000_000))"])
child = subprocess.Popen(["cat"], stdin=subprocess.PIPE)
"""


@pytest.fixture(params=["fork", "criu"])
def engine(request):
    if request.param == "criu":
        require_criu()
    return request.param


@pytest.fixture
def busy(new_box, engine):
    box = new_box(engine=engine)
    execute(box, READINGS)
    return box


def test_start_times_stay_and_cpu_times_go_on(busy):
    starts = value(busy, "starts()")
    for evict in (False, True, False):
        before = value(busy, "cpu()")
        checkpoint = busy.checkpoint()
        if evict:
            checkpoint.evict()
        busy.rollback(checkpoint)
        after = value(busy, "cpu()")
        assert value(busy, "starts()") == starts
        assert [then <= now < then + 1 for then, now in zip(before, after, strict=True)] == [True] * len(before)


def test_new_processes_count_from_zero(busy):
    execute(busy, "burn(0.5)")
    busy.rollback(busy.checkpoint())
    execute(busy, "pid = os.fork() or os._exit(int(time.process_time() >= 0.5))")
    assert value(busy, "os.waitpid(pid, 0)[1]") == 0
    assert int(output(busy, "cut -d' ' -f22 /proc/self/stat")) > int(value(busy, "starts()")[1])


def test_a_stat_file_that_is_kept_open_stays_live(busy):
    execute(busy, "kept = [os.open(f'/proc/{pid}/stat', os.O_RDONLY) for pid in ('self', child.pid)]")
    readers = ["os.pread(kept[0], 999, 0)", "(os.lseek(kept[0], 0, 0) or os.read(kept[0], 999))"]
    before = value(busy, f"fields({readers[0]}.decode())")
    for reader in readers:
        busy.rollback(busy.checkpoint())
        for _ in range(2):
            execute(busy, "burn()")
            now = value(busy, f"fields({reader}.decode())")
            assert now[22] == before[22]
            assert int(now[14]) + int(now[15]) > int(before[14]) + int(before[15])
            before = now
    assert not value(busy, "os.get_inheritable(kept[0])")
    execute(busy, "os.pread(kept[1], 999, 0); child.kill(); child.wait()")
    assert busy.run_code("os.pread(kept[1], 999, 0)").error.name == "ProcessLookupError"


def test_a_stat_file_that_was_opened_before_the_checkpoint_and_is_read_after(busy):
    execute(busy, "early = open('/proc/self/stat')")
    before = value(busy, "starts()[0]")
    execute(busy, "time.sleep(0.05)")
    busy.rollback(busy.checkpoint())
    assert value(busy, "fields(early.read())[22]") == before


def test_cpu_time_never_goes_back_in_a_tight_loop(box):
    execute(box, READINGS)
    execute(
        box,
        """
went_back, done = [], False
def watch():
    last = 0
    while not done:
        last, earlier = time.thread_time(), last
        if last < earlier:
            went_back.append(earlier - last)
watcher = threading.Thread(target=watch)
watcher.start()
""",
    )
    for _ in range(20):
        box.rollback(box.checkpoint())
    assert value(box, "done = True; watcher.join(); went_back") == []


def test_a_static_program_sees_the_same(new_box, tmp_path):
    source = r"""
        #include <stdio.h>
        int main(int count, char **names) {
            FILE *file = fopen(names[1], "r");
            for (int c; (c = getc(file)) != EOF;) putchar(c);
        }
    """
    subprocess.run(["gcc", "-static", "-xc", "-", "-o", tmp_path / "show"], input=source, text=True, check=True)
    box = new_box(workspace=tmp_path)
    command = f"./show /proc/{value(box, 'import os; os.getpid()')}/stat | cut -d' ' -f22"
    started = output(box, command)
    execute(box, "import time; time.sleep(0.05)")
    box.rollback(box.checkpoint())
    assert output(box, command) == started


def test_a_program_that_was_loading_its_libraries_sees_the_same(box):
    # The loader waits at the FIFO, before it has mapped the C library.
    output(box, "mkfifo /tmp/gate")
    late = "LD_PRELOAD='libm.so.6 /tmp/gate' exec cut -d' ' -f22 /proc/self/stat > /tmp/seen"
    program = box.start(f"echo $$ > /tmp/pid; {late}")
    wait_until(lambda: box.run("grep libm /proc/$(cat /tmp/pid)/maps").ok)
    started = output(box, "sleep 0.05; cut -d' ' -f22 /proc/$(cat /tmp/pid)/stat")
    box.rollback(box.checkpoint())
    output(box, ": > /tmp/gate")
    assert (program.wait(), output(box, "cat /tmp/seen")) == (0, started)


def test_short_programs_see_the_same_wherever_a_rollback_finds_them(box):
    started = "$(cut -d' ' -f22 /proc/$$/stat)"
    box.start(f'while :; do [ "{started}" = "{started}" ] && echo same || echo other; done > /tmp/seen')
    chance = random.Random(1)
    for _ in range(100):
        time.sleep(chance.uniform(0, 0.004))
        box.rollback(checkpoint := box.checkpoint())
        checkpoint.release()
    wait_until(lambda: box.files.read("/tmp/seen"))
    assert set(box.files.read("/tmp/seen").split()) == {"same"}


def test_a_bad_path_is_still_the_kernels_to_refuse(box):
    execute(box, "import ctypes, errno; libc = ctypes.CDLL(None, use_errno=True)")
    for address in (0, 8, -4096):
        assert value(box, f"libc.open(ctypes.c_long({address}), 0), errno.errorcode[ctypes.get_errno()]") == (
            -1,
            "EFAULT",
        )
