"""Limits on memory, processes and disk. `make test-guest` runs these again where a cgroup is delegated.

Each hog is bounded by itself, at a size that a host can bear.
"""

import contextlib
import os
import platform
import re
import signal
import threading
from pathlib import Path

import pytest

import deltabox
from outside import family
from skips import by_design
from support import PATIENCE, execute, live_processes, output, read_until, value, wait_until

WITH_CGROUP = os.environ.get("DELTABOX_TEST_CGROUP") == "1"
KERNEL = tuple(map(int, re.findall(r"\d+", platform.release())[:2]))
PIDS = max(40, 8 * os.cpu_count() - 300)  # the least that a PID namespace can be held to
caps_tasks = pytest.mark.skipif(
    not WITH_CGROUP and KERNEL < (6, 14), reason="pids= needs a delegated cgroup or Linux 6.14"
)

INSIDE = '[ "$(cat /proc/sys/kernel/hostname)" = deltabox ] && [ -e /workspace/README ] || exit 99; '
HOG = "held = [b'x' * 2**20 for _ in range(2000)]"


@pytest.fixture
def limited(new_box, workspace):
    """Makes a sandbox with limits. After the test, a rollback must bring it back to how it began."""
    made = []

    def make(**limits):
        box = new_box(workspace, **limits)
        execute(box, "import os, time; answer = 42")
        made.append((box, box.checkpoint()))
        return box

    yield make
    for box, start in made:
        box.rollback(start)
        assert value(box, "answer") == 42
        assert output(box, "ls") == "README\nsrc\n"


def test_a_memory_hog_is_killed_and_the_rest_lives(limited):
    box = limited(memory="64M")
    result = box.run(f'exec python3 -c "{HOG}"', timeout=PATIENCE)
    assert (result.exit_code, result.exceeded, result.timed_out, result.ok) == (-9, "memory", False, False)
    assert value(box, "answer") == 42
    assert box.run("kill -9 $$").exceeded is None


def test_the_interpreter_counts_what_it_shares_with_checkpoints(limited):
    box = limited(memory="100M")
    execute(box, "first = b'x' * 60 * 2**20")
    for fork in box.checkpoint().fork(2):
        with fork:
            execution = fork.run_code("second = b'y' * 60 * 2**20; time.sleep(20)", timeout=PATIENCE)
            assert (execution.error.name, execution.exceeded) == ("InterpreterDied", "memory")


def test_checkpoints_and_children_that_share_memory_are_not_charged(limited):
    box = limited(memory="100M")
    execute(box, "import subprocess; heap = bytearray(b'x') * 60 * 2**20")
    saved = []
    for step in range(4):
        execute(box, f"heap[::4096] = bytes([{step}]) * (len(heap) // 4096)")
        saved.append(box.checkpoint())
    execute(box, "for _ in range(20): subprocess.run('true')")
    execute(box, "if not os.fork(): time.sleep(0.5); os._exit(0)\nos.wait()")
    box.rollback(saved[1])
    assert value(box, "heap[4096]") == 1


def test_many_small_processes_add_up(limited):
    box = limited(memory="100M")
    hog = "python3 -c \"import time; held = b'x' * 40 * 2**20; time.sleep(20)\""
    result = box.run(f"for i in 1 2 3; do {hog} & done; wait -n; kill $(jobs -p)", timeout=PATIENCE)
    assert result.exceeded == "memory"


def test_an_interpreter_that_is_killed_between_calls_says_why(limited):
    box = limited(memory="64M")
    execute(box, f"import threading\ndef hog(): global held; {HOG}\nthreading.Timer(0.5, hog).start()")
    wait_until(lambda: not box.processes())
    execution = box.run_code("1")
    assert (execution.error.name, execution.exceeded) == ("InterpreterDied", "memory")
    assert box.run_code("1").ok


def test_so_does_one_whose_end_is_heard_only_after_the_next_call_began(limited):
    box = limited(memory="64M")
    name = f"hog-{box.id[:8]}"
    execute(box, f"open('/proc/self/comm', 'w').write({name!r})")
    box.store.settle()
    [(hog, init)] = [(pid, parent) for (pid, _), parent in live_processes().items() if command_name(pid) == name]
    assert init in family(os.getpid())
    execute(box, f"import threading\ndef hog(): global held; {HOG}\nthreading.Timer(0.5, hog).start()")
    os.kill(init, signal.SIGSTOP)  # it is what reports the end
    try:
        wait_until(lambda: hog not in {pid for pid, _ in live_processes()})
    finally:
        threading.Timer(0.1, os.kill, [init, signal.SIGCONT]).start()
    execution = box.run_code("1")
    assert (execution.error.name, execution.exceeded) == ("InterpreterDied", "memory")


def command_name(pid):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/comm").read_text(errors="replace").strip()


@caps_tasks
def test_forks_and_threads_stop_at_the_limit(limited):
    box = limited(pids=PIDS)
    before = box.checkpoint()
    source = f"""
import threading
for count in range({PIDS * 5}):
    threading.Thread(target=time.sleep, args=[100]).start()
"""
    for _ in range(2):
        execution = box.run_code(source, timeout=PATIENCE)
        assert (execution.error.name, execution.exceeded) == ("RuntimeError", "pids")
        assert value(box, "threading.active_count()") == PIDS
        with pytest.raises(deltabox.LimitExceeded, match=f"pids={PIDS}"):
            box.run("true")
        box.rollback(box.checkpoint())
        assert box.run_code("os.fork()").error.name == "BlockingIOError"
        box.rollback(before)


@caps_tasks
def test_a_fork_bomb_ends_with_a_result(limited):
    box = limited(pids=PIDS)
    bomb = "f() { if [ $1 -lt 9 ]; then f $(($1 + 1)) | f $(($1 + 1)); else sleep 100; fi; }; f 0"
    result = box.run(INSIDE + bomb, timeout=3)
    assert (result.exceeded, result.ok) == ("pids", False)
    assert "Resource temporarily unavailable" in result.stderr
    wait_until(lambda: len(box.processes()) == 1)
    assert box.run("false").exceeded is None


@caps_tasks
def test_processes_from_a_sandbox_with_no_limit_count_until_they_end(limited, new_box):
    free = new_box()
    execute(free, "import os, threading, time; threading.stack_size(2**18)")
    sleepers = [free.start("exec sleep 100") for _ in range(10)]
    box = limited(pids=PIDS)
    box.rollback(free.checkpoint())
    fill = f"for _ in range({PIDS * 5}): threading.Thread(target=time.sleep, args=[100]).start()"
    assert box.run_code(fill).exceeded == "pids"
    assert value(box, "threading.active_count()") == PIDS - len(sleepers)
    execute(box, f"for pid in {[sleeper.pid for sleeper in sleepers]}: os.kill(pid, 9)")
    wait_until(lambda: box.run_code(fill) and value(box, "threading.active_count()") == PIDS)


def test_a_disk_filler_is_killed_and_the_rest_lives(limited):
    box = limited(disk="20M")
    server = box.start("sleep 100")
    result = box.run(INSIDE + "head -c 2G /dev/zero > /tmp/big; sleep 100", timeout=PATIENCE)
    assert (result.exit_code, result.exceeded, result.timed_out) == (-9, "disk", False)
    assert int(output(box, "stat -c %s /tmp/big")) < 2**30
    assert (value(box, "answer"), server.poll()) == (42, None)
    output(box, "rm /tmp/big && head -c 10M /dev/zero > /tmp/small")


def test_disk_counts_the_files_as_they_are_now_across_checkpoints(limited):
    box = limited(disk="20M")
    for _ in range(4):
        output(box, "head -c 12M /dev/zero > one")
        box.checkpoint()
    result = box.run("head -c 12M /dev/zero > two")
    assert (result.exceeded, result.ok) == ("disk", False)
    output(box, "rm one")


def test_a_file_with_no_name_counts(limited):
    box = limited(disk="20M")
    source = "import tempfile; file = tempfile.TemporaryFile()\nfor _ in range(1000): file.write(bytes(2**20))"
    assert box.run_code(source, timeout=PATIENCE).exceeded == "disk"


def test_writing_on_beyond_the_limit_stops_all_commands_until_there_is_room(limited):
    box = limited(disk="4M")
    with pytest.raises(deltabox.LimitExceeded, match="disk=4 MiB"):
        for number in range(10):
            assert box.run(f"mkdir -p big; fallocate -l 5M big/{number}").exceeded == "disk"
    box.files.remove("big")
    output(box, "true")


def test_endless_output_is_capped_and_a_timeout_is_no_limit(limited):
    result = limited(memory="64M", disk="4M").run("yes", timeout=1)
    assert (result.timed_out, result.exceeded) == (True, None)
    assert len(result.stdout) <= 16 * 2**20
    assert result.truncated


def test_a_sandbox_keeps_its_own_limits_and_a_fork_has_its_sources(limited, new_box):
    box, free = limited(disk="4M"), new_box()
    write = "head -c 8M /dev/zero > big"
    strict, lax = box.checkpoint(), free.checkpoint()
    box.rollback(lax)
    free.rollback(strict)
    with strict.fork()[0] as of_strict, box.fork()[0] as of_box, lax.fork()[0] as of_lax:
        outcomes = [each.run(write).exceeded for each in (box, of_strict, of_box, free, of_lax)]
    assert outcomes == ["disk", "disk", "disk", None, None]


def test_a_saved_checkpoint_keeps_its_limits(limited, other_store, tmp_path):
    limited(disk="4M").checkpoint().save(tmp_path / "saved")
    with other_store.load(tmp_path / "saved").fork()[0] as fork:
        assert fork.run("head -c 8M /dev/zero > big").exceeded == "disk"


def test_a_rollback_to_more_than_the_limit_is_refused(limited, new_box):
    free, box = new_box(), limited(memory="64M")
    execute(free, "held = b'x' * 80 * 2**20")
    with pytest.raises(deltabox.LimitExceeded, match="memory=64 MiB"):
        box.rollback(free.checkpoint())
    assert value(box, "answer") == 42


def test_limits_follow_a_sandbox_whose_files_are_copied_out(limited):
    box = limited(memory="100M")
    source = f"first = b'x' * 20 * 2**20; print('ready', flush=True); input(); {HOG}"
    hog = box.start(f'exec python3 -c "{source}"')
    read_until(hog, "ready\n")
    box.checkpoint()
    hog.send("\n")
    assert hog.wait(PATIENCE) == -9


def test_a_host_that_cannot_cap_tasks_says_so(new_box):
    if WITH_CGROUP or KERNEL >= (6, 14):
        pytest.skip(by_design("this host can: `make test-guest` has one that cannot"))
    try:
        box = new_box(pids=PIDS)
    except deltabox.HostUnsupported as error:
        assert "Delegate=yes" in str(error)
    else:
        assert "deltabox-helper-" in output(box, "cat /proc/self/cgroup")


def test_a_cgroup_that_is_named_and_unusable_is_an_error(run_host, tmp_path):
    source = """
        try:
            deltabox.Sandbox(memory="64M")
        except deltabox.HostUnsupported as error:
            print(error)
    """
    assert "DELTABOX_CGROUP" in run_host(source, env={"DELTABOX_CGROUP": str(tmp_path)})


@pytest.mark.skipif(not WITH_CGROUP, reason=by_design("no cgroup is delegated: `make test-guest` has one"))
def test_a_cgroup_also_counts_memory_that_no_process_maps(limited):
    box = limited(memory="64M")
    source = "import os; fd = os.memfd_create('hog'); [os.write(fd, bytes(2**20)) for _ in range(300)]"
    assert box.run(f'python3 -c "{source}"', timeout=PATIENCE).exceeded == "memory"
