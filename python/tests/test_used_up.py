"""A workload with no limits uses up one of its user's quotas. Each test has a small one of its own."""

import os
import textwrap

import pytest

from scarce import IMPORTS, PRELUDE, as_a_user_apart

TASKS = """
import subprocess, threading
resource.setrlimit(resource.RLIMIT_NPROC, (400, 400))

def new_box(sleepers=0):
    box = deltabox.Sandbox()
    execute(box, f"import os, subprocess, time; kept = [subprocess.Popen(['sleep', '999']) for _ in range({sleepers})]")
    return box

def use_up(box):
    assert box.run_code("for _ in range(500): subprocess.Popen(['sleep', '999'])").error.name == "BlockingIOError"

def keep_using_up(box):
    execute(box, '''
        if os.fork() == 0:
            made = 0
            while made < 1000:
                try:
                    if os.fork() == 0: os.execv("/bin/sleep", ["sleep", "999"])
                    made += 1
                except BlockingIOError: time.sleep(0.002)
            os._exit(0)
    ''')
    use_up(box)

def assert_host_has_threads():
    meeting = threading.Barrier(17)
    threads = [threading.Thread(target=meeting.wait, daemon=True) for _ in range(16)]
    for thread in threads: thread.start()
    meeting.wait()
    for thread in threads: thread.join()

def assert_can_fork(box):
    assert value(box, "subprocess.check_output('echo a | cat', shell=True)") == b"a\\n"
"""


@pytest.fixture
def scarce(run_host):
    return lambda source, before, common="": run_host(
        PRELUDE + common + textwrap.dedent(source), before=before, env=IMPORTS
    )


@pytest.fixture
def few_tasks(scarce):
    """Root is exempt from the limit, and its sandboxes' users are not."""
    return lambda source: scarce(source, as_a_user_apart() if os.geteuid() else (), TASKS)


def test_every_call_works_or_says_why_when_processes_are_used_up(few_tasks):
    few_tasks("""
        box = new_box()
        start = box.checkpoint()
        keep_using_up(box)
        assert_host_has_threads()
        assert box.run("echo alive").stdout == "alive\\n"
        box.diff(), start.persist()
        for call in (box.checkpoint, lambda: start.fork(40)):
            try: call()
            except deltabox.LimitExceeded as error: assert "ulimit -u" in str(error)
        box.rollback(start)
        assert_can_fork(box)
        use_up(box)
        box.close()
        assert_can_fork(start.fork()[0])
    """)


def test_commands_can_still_fork_beside_a_sandbox_that_has_used_up_processes(few_tasks):
    few_tasks("""
        box, other = new_box(), new_box()
        keep_using_up(box)
        assert output(other, "echo a | cat | cat") == output(box, "echo a | cat") == "a\\n"
        late = other.start("while read _; do grep processes /proc/$$/limits; done")
        late.send("\\n")
        limit = read_until(late, "\\n")
        box.close()
        other.rollback(other.checkpoint())
        assert output(other, f"grep processes /proc/{late.pid}/limits") == limit
    """)


def test_several_sandboxes_use_up_processes_at_once(few_tasks):
    few_tasks("""
        start = new_box().checkpoint()
        boxes = start.fork(4)
        for box in boxes[1:]: box.start("for _ in $(seq 1000); do sleep 999 & done")
        use_up(boxes[0])
        assert_host_has_threads()
        for box in boxes: box.rollback(start)
        for box in boxes: assert_can_fork(box)
    """)


def test_a_checkpoint_of_more_processes_than_are_kept_free_is_rolled_back_to(few_tasks):
    few_tasks("""
        box = new_box(sleepers=70)
        start = box.checkpoint()
        keep_using_up(box)
        box.rollback(start)
        assert value(box, "[one.poll() for one in kept]") == [None] * 70
        assert_can_fork(box)
    """)


def test_a_rollback_that_another_sandbox_leaves_no_processes_for_changes_nothing(few_tasks):
    few_tasks("""
        box = new_box(sleepers=70)
        start = box.checkpoint()
        execute(box, "for one in kept: one.kill(); one.wait()")
        use_up(other := new_box())
        with pytest.raises(deltabox.LimitExceeded, match="ulimit -u"): box.rollback(start)
        assert value(box, "kept[0].returncode") == -9
        other.close()
        box.rollback(start)
        assert value(box, "kept[0].poll()") is None
    """)


def test_the_sandboxes_of_two_stores_use_up_processes_at_once(few_tasks):
    few_tasks("""
        boxes = [new_box(), deltabox.Sandbox(store=os.environ["DELTABOX_HOME"] + "-2")]
        execute(boxes[1], "import subprocess")
        starts = [box.checkpoint() for box in boxes]
        for box in boxes: use_up(box)
        assert_host_has_threads()
        for box, start in zip(boxes, starts):
            box.diff()
            box.rollback(start)
        for box in boxes: assert_can_fork(box)
    """)


def test_a_checkpoint_from_a_roomier_program_gets_this_ones_share(few_tasks, box, tmp_path):
    box.run_code("import subprocess")
    box.checkpoint().save(tmp_path / "archive")
    few_tasks(f"""
        start = deltabox.Store().load({str(tmp_path / "archive")!r})
        use_up(box := start.fork()[0])
        assert_host_has_threads()
        box.rollback(start)
    """)


def test_descriptors_in_flight(scarce):
    scarce(
        """
        resource.setrlimit(resource.RLIMIT_NOFILE, (600, 600))
        box, other = deltabox.Sandbox(), deltabox.Sandbox()
        execute(box, "import socket, os; pipe = os.pipe()")
        start = box.checkpoint()
        start.evict()
        flood = "a, b = socket.socketpair()\\nfor _ in range(20): socket.send_fds(a, [b'x'], [0] * 50)"
        assert "Too many references" in box.run_code(flood).error.traceback
        with pytest.raises(deltabox.LimitExceeded, match="in flight"): other.run("true")
        assert value(other, "1 + 1") == 2
        box.rollback(start)
        assert output(other, "echo fine") == "fine\\n" and value(box, "'a' in globals()") is False
        """,
        as_a_user_apart(),
    )


WATCHING = """
import ctypes
libc = ctypes.CDLL(None)
def watch(count):
    fd = libc.inotify_init()
    for number in range(count):
        os.makedirs(path := os.path.join(top, str(number)), exist_ok=True)
        if libc.inotify_add_watch(fd, path.encode(), 2) < 0: return False
    return fd >= 0
"""


@pytest.mark.parametrize("flood", ["all(watch(0) for _ in range(99))", "watch(99)"], ids=["instances", "watches"])
def test_inotify(scarce, flood):
    limits = "echo 16 > /proc/sys/user/max_inotify_instances && echo 64 > /proc/sys/user/max_inotify_watches"
    scarce(
        f"""
        deltabox.Store(spares=False)
        box, top = deltabox.Sandbox(), os.environ["DELTABOX_HOME"] + "-watched"
        execute(box, "import os; top = '/tmp'" + {WATCHING!r} + "assert watch(4)")
        start = box.checkpoint()
        assert value(box, {flood!r}) is False
        assert watch(4), "the host program is left some"
        box.rollback(start)
        assert value(box, "watch(4)")
        """,
        [*as_a_user_apart()[:-3], "sh", "-c", f'{limits} && exec "$@"', "sh"],
        WATCHING,
    )


def test_pending_signals(scarce):
    scarce(
        """
        resource.setrlimit(resource.RLIMIT_SIGPENDING, (200, 200))
        import threading
        deltabox.Store(spares=False)
        box = deltabox.Sandbox()
        execute(box, '''
            import signal, threading
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGRTMIN])
            def queue(): signal.pthread_kill(threading.get_ident(), signal.SIGRTMIN)
            queue()
        ''')
        start = box.checkpoint()
        assert box.run_code("for _ in range(999): queue()").error.name == "BlockingIOError"
        signal.signal(signal.SIGRTMIN, lambda *_: None)
        signal.pthread_kill(threading.get_ident(), signal.SIGRTMIN)
        box.rollback(start)
        assert value(box, "[bool(signal.sigtimedwait([signal.SIGRTMIN], 0)) for _ in range(2)]") == [True, False]
        """,
        as_a_user_apart(),
    )
