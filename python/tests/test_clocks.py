"""The monotonic and boot clocks go on from where the checkpoint was. The wall clock stays true."""

import os
import signal
import time

import pytest

import deltabox
from skips import by_design
from support import IN_GUEST, PATIENCE, execute, output, require_criu, value, wait_until

LEAP = 2
LATE = LEAP + 0.5
DAY = 86400

READ = """
import ctypes, time

def raw_call(clock):
    now = (ctypes.c_long * 2)()
    assert ctypes.CDLL(None).syscall(228, clock, now) == 0
    return now[0] + now[1] / 1e9

def clocks():
    kinds = {"monotonic": 1, "raw": 4, "coarse": 6, "boot": 7}
    return (
        {name: time.clock_gettime(clock) for name, clock in kinds.items()}
        | {f"{name} by system call": raw_call(clock) for name, clock in kinds.items()}
        | {"uptime": float(open("/proc/uptime").read().split()[0])}
    )
"""


@pytest.fixture(params=["fork", "criu"])
def engine(request):
    if request.param == "criu":
        require_criu()
    return request.param


def marked(box):
    """A checkpoint, and the clocks just before and after it."""
    execute(box, READ)
    before = value(box, "clocks()")
    checkpoint = box.checkpoint()
    return checkpoint, (before, value(box, "clocks()"))


def assert_goes_on(box, marks):
    """Call it straight after the rollback or fork. What the question itself takes is not held against the clocks."""
    asked = time.time()
    now, wall = value(box, "clocks(), time.time()")
    answered = time.time()
    before, after = marks
    for name in now:
        assert before[name] <= now[name] <= after[name] + LEAP + (answered - asked), name
    assert asked <= wall <= answered


@pytest.mark.parametrize("spares", [True, False])
def test_late_rollbacks_forks_and_restores(tmp_path, engine, spares):
    with deltabox.Store(tmp_path, spares=spares) as store, deltabox.Sandbox(store=store, engine=engine) as box:
        start, marks = marked(box)
        time.sleep(LATE)
        box.rollback(start)
        assert_goes_on(box, marks)
        with start.fork()[0] as fork:
            assert_goes_on(fork, marks)
        start.evict()
        box.rollback(start)
        assert_goes_on(box, marks)

        # A clone's checkpoint has the clone's clocks, and not the host's.
        second, marks = marked(box)
        box.rollback(second)
        assert_goes_on(box, marks)


def test_a_late_rollback_finds_a_young_spare(own_store):
    if IN_GUEST:
        pytest.skip(by_design("an emulated machine builds spares too slowly to renew them"))
    with deltabox.Sandbox(store=own_store) as box:

        def served_by_a_spare():
            start, marks = marked(box)
            hits = own_store.stats().spare_hits
            time.sleep(LATE)
            box.rollback(start)
            assert_goes_on(box, marks)
            return own_store.stats().spare_hits > hits

        wait_until(served_by_a_spare)  # a busy machine may be late with a renewal


def test_a_spare_that_was_not_renewed_is_passed_over(start_host):
    host = start_host("""
        box = deltabox.Sandbox()
        box.run_code("import time")
        start = box.checkpoint()
        after = float(box.run_code("time.monotonic()").text)
        box.store.settle()
        os.kill(os.getpid(), signal.SIGSTOP)
        box.rollback(start)
        asked = time.time()
        print(float(box.run_code("time.monotonic()").text) - after - (time.time() - asked))
    """)
    assert os.WIFSTOPPED(os.waitpid(host.process.pid, os.WUNTRACED)[1])
    time.sleep(LATE)
    host.process.send_signal(signal.SIGCONT)
    assert float(host.finish()) <= LEAP


def test_all_processes_share_the_clocks(new_box, engine):
    box = new_box(engine=engine)
    execute(box, "import subprocess, sys")
    reader = "import sys, time\nfor _ in sys.stdin: print(time.monotonic(), flush=True)"
    execute(box, f"child = subprocess.Popen([sys.executable, '-c', {reader!r}], stdin=-1, stdout=-1, bufsize=0)")
    ask_child = "child.stdin.write(b'\\n') and float(child.stdout.readline())"
    execute(box, ask_child)
    start, _ = marked(box)
    time.sleep(LATE)
    box.rollback(start)

    def in_a_new_interpreter():
        box.run_code("import os; os._exit(0)")
        return value(box, "import time; time.monotonic()")

    command = "python -c 'import time; print(time.monotonic())'"
    readings = [
        value(box, "time.monotonic()"),
        value(box, ask_child),
        float(output(box, command)),
        float(box.start(command).read(PATIENCE)),
        value(box, f"float(subprocess.check_output({command!r}, shell=True))"),
        in_a_new_interpreter(),
        float(output(box, command)),
    ]
    assert readings == sorted(readings)
    assert readings[-1] < time.monotonic() - (LATE - LEAP)


def in_another_boot(seconds):
    """A command prefix under which the clocks are as if the machine had been up for so much longer."""
    clocks = ["--time", f"--monotonic={seconds}", f"--boottime={2 * seconds}"]
    return ["unshare", "--user", "--map-root-user", *clocks, "--fork", "--kill-child"]


@pytest.mark.parametrize(("saved_at", "loaded_at"), [(30 * DAY, 0), (0, 30 * DAY)], ids=["earlier", "later"])
def test_a_load_after_a_reboot(run_host, tmp_path, saved_at, loaded_at):
    archive = str(tmp_path / "archive")
    marks = run_host(
        f"""
        box = deltabox.Sandbox()
        box.run_code({READ!r})
        before = box.run_code("clocks()").text
        start = box.checkpoint()
        print(before, ",", box.run_code("clocks()").text)
        start.save({archive!r})
        """,
        before=in_another_boot(saved_at),
    )
    run_host(
        f"""
        before, after = eval({"(" + marks + ")"!r})
        [box] = deltabox.Store().load({archive!r}).fork()
        asked = time.time()
        for name, now in eval(box.run_code("clocks()").text).items():
            assert before[name] <= now <= after[name] + {LEAP} + time.time() - asked, name
        """,
        before=in_another_boot(loaded_at),
    )


DEADLINES = """
import ctypes, os, signal, struct, threading, time
libc = ctypes.CDLL(None)
woken = {}

def spec(seconds):
    return struct.pack("2q", *divmod(int(seconds * 1e9), 10**9))

def timerfd(clock, deadline):
    fd = libc.timerfd_create(clock, 0)
    assert libc.timerfd_settime(fd, 1, spec(0) + spec(deadline), None) == 0
    os.read(fd, 8)

def posix_timer(clock, deadline):
    number, timer = signal.SIGRTMIN + clock, ctypes.c_int()
    signal.pthread_sigmask(signal.SIG_BLOCK, [number])
    event = struct.pack("qiii44x", 0, number, 4, threading.get_native_id())
    assert libc.syscall(222, clock, event, ctypes.byref(timer)) == 0
    assert libc.syscall(223, timer, 1, spec(0) + spec(deadline), None) == 0
    signal.sigwait([number])

def sleep(clock, deadline):
    libc.clock_nanosleep(clock, 1, spec(deadline), None)

def futex(clock, deadline):
    libc.syscall(202, ctypes.byref(ctypes.c_int()), 9, 0, spec(deadline), None, -1)

def wait(how, clock):
    deadline = time.clock_gettime(clock) + SPAN
    how(clock, deadline)
    woken[how.__name__, clock] = time.clock_gettime(clock) - deadline

cases = [(futex, 1), *((how, clock) for how in (timerfd, posix_timer, sleep) for clock in (1, 7))]
threads = [threading.Thread(target=wait, args=case) for case in cases]
for thread in threads:
    thread.start()
time.sleep(0.1)
"""


@pytest.mark.parametrize(("saved_at", "loaded_at"), [(DAY, 0), (0, DAY)], ids=["earlier", "later"])
def test_absolute_deadlines_are_on_the_sandboxs_clocks(run_host, tmp_path, saved_at, loaded_at):
    """A deadline that was taken for the host's would be a day early, or a day late."""
    archive = str(tmp_path / "archive")
    run_host(
        f"""
        box = deltabox.Sandbox()
        assert box.run_code("SPAN = {20 if IN_GUEST else 3}" + {DEADLINES!r}).ok
        box.checkpoint().save({archive!r})
        """,
        before=in_another_boot(saved_at),
    )
    lateness = run_host(
        f"""
        [box] = deltabox.Store().load({archive!r}).fork()
        box.rollback(box.checkpoint())
        box.run_code("for thread in threads: thread.join()", timeout={PATIENCE})
        print(box.run_code("list(woken.values())").text)
        """,
        before=in_another_boot(loaded_at),
    )
    assert [late >= 0 for late in eval(lateness)] == [True] * 7, lateness


SPINNER = """
#include <stdio.h>
#include <time.h>
int main(void) {
    struct timespec last = {0}, now;
    for (puts("spinning"), fflush(stdout);; last = now) {
        clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
        if (now.tv_sec < last.tv_sec || (now.tv_sec == last.tv_sec && now.tv_nsec < last.tv_nsec))
            return 1;
    }
}
"""


def test_a_checkpoint_in_the_middle_of_reading_a_clock(box):
    """One stop in twenty falls between the vDSO's reading of the machine's clock and of the namespace's offset."""
    box.files.write("spin.c", SPINNER)
    output(box, "gcc -O2 -static -o spin spin.c")
    spinner = box.start("./spin")
    assert spinner.read(PATIENCE) == "spinning\n"
    for _ in range(10 if IN_GUEST else 60):
        now = box.checkpoint()
        box.rollback(now)
        now.release()
        assert spinner.wait(0.005) is None


def test_gunicorn_keeps_its_worker(box):
    pytest.importorskip("gunicorn")
    if IN_GUEST:
        pytest.skip(by_design("an emulated worker misses its heartbeat by itself"))
    box.files.write("app.py", "import os\ndef app(_, start): start('200 OK', []); return [b'%d' % os.getpid()]")
    server = box.start("python -m gunicorn --timeout 5 --bind 127.0.0.1:8000 app:app 2>&1")
    ask = "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000').read()"
    worker = wait_until(lambda: box.run_code(ask).text)
    start = box.checkpoint()
    time.sleep(6)
    box.rollback(start)
    time.sleep(1.5)  # its master looks once a second
    assert box.run_code(ask).text == worker
    assert "TIMEOUT" not in server.read(0)
