"""The programs that DeltaBox lives in: they fork, ignore signals, get interrupted and get killed."""

import os
import signal
from pathlib import Path

import pytest

from support import descendants, live_processes, wait_until

ROUND_TRIP = """
def round_trip(box):
    box.run_code("x = 1")
    start = box.checkpoint()
    box.run_code("x = 2")
    box.rollback(start)
    return box.run_code("x").text, box.run("exit 3").exit_code
"""
WORKS = "('1', 3)\n"


def test_importing_loads_nothing(run_host):
    source = "print(len(os.listdir('/proc/self/task')), 'libdeltabox' in open('/proc/self/maps').read())"
    assert run_host(source) == "1 False\n"


@pytest.mark.parametrize("pretence", ["sys.platform = 'darwin'", "platform.machine = lambda: 'aarch64'"])
def test_on_another_system_the_first_use_explains(run_host, pretence):
    source = f"""
        import platform
        {pretence}
        try:
            deltabox.Sandbox()
        except deltabox.HostUnsupported as error:
            print(error)
    """
    assert "x86-64 Linux" in run_host(source)


def test_a_child_forked_before_the_first_use_works(run_host):
    source = "child = os.fork()\nif child: os.waitpid(child, 0)\nprint(round_trip(deltabox.Sandbox()))"
    assert run_host(ROUND_TRIP + source) == WORKS * 2


def test_a_forked_child_is_refused_its_parent_s_objects_and_its_exit_harms_nothing(run_host):
    source = """
import gc, warnings
warnings.simplefilter("ignore", DeprecationWarning)
with deltabox.Sandbox() as box, box.trial():
    other = deltabox.Sandbox()
    process, start = other.start("cat"), box.checkpoint()
    if os.fork() == 0:
        own = deltabox.Sandbox()
        own_process, own_start = own.start("cat"), own.checkpoint()
        assert own_start != start
        for use in (lambda: box.run("true"), box.close, start.release, process.poll, box.store.stats, box.store.close):
            try:
                use()
            except deltabox.HostUnsupported as error:
                print("forked from" in str(error), end=" ")
        del other, process, use
        gc.collect()
        assert own_process.poll() is None and own_start.fork()[0].run("true").ok
        sys.exit()
    print(os.wait()[1], process.poll())
    box.rollback(start)
    print(round_trip(box))
"""
    assert run_host(ROUND_TRIP + source) == "True " * 6 + "0 None\n" + WORKS


def test_a_forked_child_does_not_hold_up_the_end_of_input(run_host):
    source = """
        import multiprocessing, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        box = deltabox.Sandbox()
        process = box.start("cat")
        start = box.checkpoint()
        box.store.settle()  # so the child inherits a spare's pipes too
        with multiprocessing.get_context("fork").Pool(1):
            for _ in range(2):
                process.send("", close=True)
                print(process.wait(20))
                box.rollback(start)
    """
    assert run_host(source) == "0\n0\n"


HABITS = {
    "ignores SIGCHLD": "signal.signal(signal.SIGCHLD, signal.SIG_IGN)",
    "reaps every child": """
import contextlib, threading
def reap():
    while True:
        with contextlib.suppress(ChildProcessError):
            os.waitpid(-1, 0)
        time.sleep(0.001)
threading.Thread(target=reap, daemon=True).start()
""",
    "has a fast timer": """
signal.signal(signal.SIGALRM, lambda *_: None)
signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
import atexit; atexit.register(signal.setitimer, signal.ITIMER_REAL, 0)
""",
    "blocks signals": "signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGCHLD, signal.SIGTERM])",
    "has a strict umask": "os.umask(0o077)",
    "has no standard input": "os.close(0)",
    "uses faulthandler": "import faulthandler; deltabox.Store(); faulthandler.enable()",
}


@pytest.mark.parametrize("habit", HABITS)
def test_a_host_that(run_host, habit):
    assert run_host(f"{ROUND_TRIP}{HABITS[habit]}\nprint(round_trip(deltabox.Sandbox()))") == WORKS


def test_the_host_s_signal_settings_stay_outside(run_host):
    source = """
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
        print(deltabox.Sandbox().run("exec grep -E '^Sig(Ign|Blk)' /proc/self/status").stdout)
    """
    assert run_host(source).split() == ["SigBlk:", "0" * 16, "SigIgn:", "0" * 16]


def test_a_sandbox_can_be_collected_while_cffi_holds_its_lock(run_host):
    source = """
        import faulthandler
        faulthandler.dump_traceback_later(60, exit=True)
        process = deltabox.Sandbox().start("cat")
        with deltabox._raw.library.library().ffi._lock:
            del process
        print(deltabox.Store().stats().sandboxes)
    """
    assert run_host(source) == "0\n"


def test_a_sandbox_outlives_the_thread_that_made_it(run_host):
    source = """
import threading
boxes = []
maker = threading.Thread(target=lambda: boxes.append(deltabox.Sandbox()))
maker.start()
maker.join()
while os.path.exists(f"/proc/self/task/{maker.native_id}"):
    time.sleep(0.01)
print(round_trip(boxes[0]))
"""
    assert run_host(ROUND_TRIP + source) == WORKS


def test_ctrl_c_to_the_process_group_interrupts_only_the_call(start_host):
    host = start_host(
        """
        signal.signal(signal.SIGINT, signal.default_int_handler)
        box = deltabox.Sandbox()
        bystander = box.start("cat")
        try:
            box.run_code("x = 1; print('running')\\nwhile True: pass", on_output=lambda piece: print(piece, end=""))
        except KeyboardInterrupt:
            print(box.run_code("x").text, bystander.poll(), box.fork()[0].run_code("x").text)
        """
    )
    assert host.line() == "running"
    os.killpg(host.process.pid, signal.SIGINT)
    assert host.finish() == "1 None 1\n"


def test_the_open_file_limit_is_raised_only_when_needed(run_host):
    source = """
        import resource
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (512, hard))
        box = deltabox.Sandbox()
        box.run_code("x = 1")
        print(resource.getrlimit(resource.RLIMIT_NOFILE)[0])
        held = [os.open("/dev/null", os.O_RDONLY) for _ in range(400)]
        print({fork.run_code("x").text for fork in box.fork(40)})
    """
    assert run_host(source) == "512\n{'1'}\n"


BUSY_HOST = """
box = deltabox.Sandbox()
box.run_code("x = 1")
box.run("echo data > file; setsid sleep 1000 >/dev/null 2>&1 &")
start = box.checkpoint()
forks = start.fork(2)
box.rollback(start)
box.store.settle()
"""


def assert_nothing_is_left(host, processes):
    assert len(processes) > 6
    wait_until(lambda: processes.isdisjoint(live_processes()), lambda: processes & set(live_processes()))
    assert str(host.store) not in Path("/proc/self/mountinfo").read_text()
    wait_until(lambda: not list(host.store.glob("*/*")), lambda: list(host.store.glob("*/*")))


@pytest.mark.parametrize("ending", ["sys.exit()", "os._exit(0)", "os.execv('/bin/true', ['true'])", "killed"])
def test_nothing_outlives_the_host(start_host, ending):
    host = start_host(f"{BUSY_HOST}print('ready'); sys.stdin.read(); {ending}")
    assert host.line() == "ready"
    processes = descendants(host.process.pid)
    if ending == "killed":
        host.process.kill()
    else:
        host.finish()
    assert_nothing_is_left(host, processes)


def test_nothing_outlives_a_killed_host_whose_forked_child_lives(start_host):
    host = start_host(f"{BUSY_HOST}child = os.fork()\nif child: print(child)\nsys.stdin.read()")
    child = int(host.line())
    processes = {process for process in descendants(host.process.pid) if process[0] != child}
    host.process.kill()
    assert_nothing_is_left(host, processes)


def test_exit_does_not_wait_for_a_call_in_a_daemon_thread(run_host):
    source = """
        import contextlib, threading
        box, started = deltabox.Sandbox(), threading.Event()
        def call():
            with contextlib.suppress(deltabox.SandboxClosed):
                box.run("echo; sleep 1000", on_output=lambda _: started.set())
        threading.Thread(target=call, daemon=True).start()
        print(started.wait(20))
    """
    assert run_host(source) == "True\n"


def test_two_programs_share_a_store_directory(start_host, run_host):
    first = start_host(
        f"{ROUND_TRIP}box = deltabox.Sandbox(); print('ready'); sys.stdin.read(); print(round_trip(box))"
    )
    assert first.line() == "ready"
    assert (
        run_host(f"{ROUND_TRIP}print(round_trip(deltabox.Sandbox()))", env={"DELTABOX_HOME": str(first.store)}) == WORKS
    )
    assert first.finish() == WORKS
