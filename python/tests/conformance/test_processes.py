"""Process trees, and what the kernel keeps for each process."""

import time

import pytest
from harness import conform, execute, refused

import deltabox
from support import IN_GUEST, read_until


@pytest.mark.parametrize(
    "fixture",
    [
        "relations",
        "zombies",
        "signals",
        "process_timers",
        "attributes",
        "own_filters",
        "private_memory",
        "blocked_calls",
        "long_transfers",
        "amx_tiles",
    ],
)
def test_is_kept(box, fixture):
    conform(box, fixture)


def churn(box, until, *, roll_back=True):
    """Checkpoints, and goes back to that checkpoint, until the condition holds. Gives the number of rounds."""
    deadline, rounds = time.monotonic() + (600 if IN_GUEST else 60), 0
    while not until():
        begun = time.monotonic()
        assert begun < deadline, "the workload makes no progress"
        checkpoint = box.checkpoint()
        if roll_back:
            box.rollback(checkpoint)
        checkpoint.release()
        rounds += 1
        # Under emulation, a tenth of the time is too little for a program to start.
        time.sleep(max(0.005, (time.monotonic() - begun) * (3 if IN_GUEST else 0.1)))
    return rounds


@pytest.mark.parametrize("roll_back", [False, True])
def test_timeouts_end_on_time_or_late_under_endless_checkpoints(box, roll_back):
    execute(
        box,
        """
import ctypes, select, socket, struct, threading, time
libc, poller, results = ctypes.CDLL(None), select.epoll(), {}
span = struct.pack("qq", 0, 300_000_000)
quiet, peer = socket.socketpair()
quiet.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("qq", 0, 304_000))
calls = {
    "recv": lambda: libc.recv(quiet.fileno(), ctypes.create_string_buffer(1), 1, 0) + 1,
    "nanosleep": lambda: libc.nanosleep(span, None),
    "nanosleep with remainder": lambda: libc.nanosleep(span, ctypes.create_string_buffer(16)),
    "poll": lambda: libc.poll(None, 0, 300),
    "epoll_wait": lambda: libc.epoll_wait(poller.fileno(), ctypes.create_string_buffer(16), 1, 300),
}
def wait(name):
    start = time.monotonic()
    results[name] = calls[name](), time.monotonic() - start >= 0.3
for name in calls:
    threading.Thread(target=wait, args=[name]).start()
""",
    )
    churn(box, lambda: execute(box, "len(results)") == "5", roll_back=roll_back)
    assert execute(box, "set(results.values())") == "{(0, True)}"


BUSY = {
    "forking and executing": "for i in $(seq 60); do echo $i | /bin/cat; done | tail -1",
    "vfork": "python3 -c \"import subprocess; print(sum(not subprocess.call('true') for _ in range(60)))\"",
    "threads coming and going": """python3 -c "
import threading
done = []
for _ in range(60):
    threads = [threading.Thread(target=sum, args=[range(3000)]) for _ in range(8)]
    [t.start() for t in threads]; [t.join() for t in threads]; done.append(1)
print(len(done))" """,
    "exec from a thread": """cat > again.py <<'END'
import os, sys, threading, time
count = int(sys.argv[1])
if count == 60:
    print(count)
    sys.exit()
threading.Thread(target=time.sleep, args=[100]).start()
threading.Thread(target=os.execv, args=[sys.executable, [sys.executable, "-S", "again.py", str(count + 3)]]).start()
END
python3 again.py 0""",
}


@pytest.mark.parametrize("name", BUSY)
def test_a_busy_workload_is_never_disturbed(box, name):
    process = box.start(f"{{ {BUSY[name]}\n}} > result 2>&1")
    assert churn(box, lambda: process.poll() is not None) > 0
    assert (process.poll(), box.files.read("result")) == (0, "60\n")


def test_the_forks_of_a_heavy_child_share_its_memory(box):
    server = box.start("python3 -c \"x = b'x' * (200 << 20); print(flush=True); input(); print(x.count(b'x'))\"; true")
    read_until(server, "\n")
    pid = max(process.pid for process in box.processes())
    first, second = box.fork(2)
    with first, second:
        for fork in (first, second):
            private = fork.run(f"grep Private_Dirty /proc/{pid}/smaps_rollup").stdout
            assert int(private.split()[1]) < 10 << 10
    server.send("\n")
    assert server.wait(30) == 0
    assert server.read().strip() == str(200 << 20)


@pytest.mark.parametrize("command", ["kill -9 -1", "kill -9 0", "kill -STOP -1"])
def test_killing_everything_inside_harms_no_checkpoint_and_no_sibling(box, command):
    execute(box, "import os, subprocess; x = 1; sleeper = subprocess.Popen(['sleep', '1000'])")
    checkpoint = box.checkpoint()
    victim, sibling = checkpoint.fork(2)
    with victim, sibling:
        for target in (victim, box):
            assert target.run("cat /proc/1/cmdline").stdout == "deltabox-init\0"  # it is a sandbox
            target.run_code(f"os.system({command!r})", timeout=0.5)
        assert execute(sibling, "x, sleeper.poll()") == "(1, None)"
        for target in (victim, box):
            target.rollback(checkpoint)
            assert execute(target, "x, sleeper.poll()") == "(1, None)"


def test_a_traced_process_is_refused(box):
    source = """
import kit, subprocess
traced = subprocess.Popen(['sleep', '1000'])
kit.call('ptrace', 0x4206, traced.pid, 0, 0)
"""
    refused(box, source, r"process \d+ \(sleep\) has a tracer attached")
    execute(box, "traced.kill(); traced.wait()")
    assert isinstance(box.checkpoint(), deltabox.Checkpoint)


def test_a_thread_with_its_own_descriptor_table_is_refused(box):
    source = """
import concurrent.futures, kit
pool = concurrent.futures.ThreadPoolExecutor(1)
pool.submit(kit.call, 'unshare', 0x400).result()
"""
    refused(box, source, r"thread \d+, which has its own descriptor table")
    assert execute(box, "pool.submit(int, '3').result()") == "3"


def test_the_stub_is_never_run_once_changed(box):
    source = """
import ctypes, kit
kit.call('mprotect', ctypes.c_void_p(0x20000), 4096, 7)
ctypes.memset(0x20100, 0xcc, 1)
"""
    refused(box, source, "which DeltaBox reserves")
