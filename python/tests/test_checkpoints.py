"""checkpoint, rollback, fork, trial and release."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import deltabox
from skips import by_design
from support import IN_GUEST, PATIENCE, execute, output, read_until, runs, value, wait_until


def set_state(box, state):
    execute(box, f"state = {state!r}")
    box.files.write("state", state)


def state_of(box):
    in_memory = value(box, "state")
    assert output(box, "cat state") == in_memory
    return in_memory


def saved(box, state, name=None):
    set_state(box, state)
    return box.checkpoint(name)


def test_rollback_restores_files_and_memory(box):
    execute(box, "x = [1]")
    start = box.checkpoint()
    for _ in range(3):
        output(box, "mv src moved; echo more >> README; touch /tmp/new /dev/shm/new ~/new")
        execute(box, "x.append(2); y = 1")
        box.rollback(start)
        assert value(box, "x, 'y' in globals()") == ([1], False)
        assert (box.files.list(), box.files.read("README")) == (["README", "src"], "hello\n")
        assert output(box, "ls -d /tmp/new /dev/shm/new ~/new 2>/dev/null | wc -l") == "0\n"


def test_back_forward_and_sideways(box):
    root, left = saved(box, "root"), saved(box, "left")
    box.rollback(root)
    right = saved(box, "right")
    assert (root.parent, left.parent, right.parent) == (None, root, root)
    for target, state in [(left, "left"), (root, "root"), (right, "right"), (left, "left")]:
        box.rollback(target)
        assert state_of(box) == state


def test_a_checkpoint_before_anything_has_run(box):
    empty = box.checkpoint()
    set_state(box, "later")
    box.rollback(empty)
    assert box.run_code("state").error.name == "NameError"
    assert not box.files.exists("state")


def test_by_id_and_by_name(box, new_box):
    first, second = saved(box, "first", "label é"), saved(box, "second", "label é")
    other = new_box()
    newest = saved(other, "other's", "label é")
    assert (first.name, box.checkpoint().name) == ("label é", None)

    box.rollback(first.id)
    assert state_of(box) == "first"
    box.rollback("label é")
    assert state_of(box) == "second"
    assert box.store.get("label é") == newest
    second.release()
    first.release()
    other.close()
    box.rollback("label é")
    assert state_of(box) == "other's"


def test_an_unknown_or_released_checkpoint_changes_nothing(box):
    gone = saved(box, "gone")
    gone.release()
    gone.release()
    set_state(box, "now")
    for target in (gone, gone.id, "no such name"):
        with pytest.raises(deltabox.CheckpointNotFound):
            box.rollback(target)
    with pytest.raises(deltabox.CheckpointNotFound):
        gone.fork()
    assert state_of(box) == "now"


def test_a_checkpoint_of_another_store_is_refused(box, new_box, own_store):
    foreign = new_box(store=own_store).checkpoint()
    with pytest.raises((deltabox.CheckpointNotFound, ValueError), match="store"):
        box.rollback(foreign)


def test_descendants_outlive_their_ancestors_and_their_sandbox(box):
    root = box.checkpoint()
    box.files.write("from-middle", "kept")
    middle, leaf = saved(box, "middle"), saved(box, "leaf")
    middle.release()
    box.close()
    assert leaf.parent == root
    with leaf.fork()[0] as fork:
        leaf.release()
        assert (state_of(fork), fork.files.read("from-middle")) == ("leaf", "kept")


def test_open_files_follow_with_their_offsets(box):
    execute(box, "log = open('log', 'ab', 0); log.write(b'1'); text = open('README', 'rb', 0); text.read(2)")
    start = box.checkpoint()
    assert value(box, "log.write(b'2'); text.read(2)") == b"ll"
    assert box.files.read("log") == "12"
    box.rollback(start)
    assert value(box, "log.write(b'3'); text.read()") == b"llo\n"
    assert box.files.read("log") == "13"


def test_forks_go_their_own_ways(box):
    set_state(box, "parent")
    forks = box.fork(3)
    assert [state_of(fork) for fork in forks] == ["parent"] * 3
    for index, fork in enumerate(forks):
        set_state(fork, f"fork {index}")
    assert [state_of(each) for each in [box, *forks]] == ["parent", "fork 0", "fork 1", "fork 2"]
    box.close()
    with forks[1].fork()[0] as grandchild:
        assert state_of(grandchild) == "fork 1"


def test_a_fork_keeps_the_environment(new_box):
    with new_box(env={"WORD": "kept"}).fork()[0] as fork:
        assert output(fork, "echo $WORD") == "kept\n"


@pytest.mark.skipif(IN_GUEST, reason=by_design("the guest's Python has no numpy, so that a store opens soon"))
def test_random_streams_replay_unless_reseeded(box):
    execute(box, "import random, ssl, numpy; random.seed(1); numpy.random.seed(1); ssl.RAND_bytes(8)")
    draw = "random.random(), float(numpy.random.random())"
    start = box.checkpoint()
    expected = value(box, draw)
    box.rollback(start)
    assert value(box, draw) == expected
    assert [value(fork, draw) for fork in start.fork(2, reseed=False)] == [expected] * 2
    draws = [value(fork, f"{draw}, ssl.RAND_bytes(8)") for fork in start.fork(3)]
    assert [len(set(stream)) for stream in zip(*draws, strict=True)] == [3, 3, 3]


def test_trial_undoes_everything_however_it_ends(box):
    set_state(box, "before")
    with box.trial():
        set_state(box, "outer")
        with pytest.raises(ZeroDivisionError), box.trial():
            set_state(box, "inner")
            box.start("sleep 1000")
            raise ZeroDivisionError
        assert state_of(box) == "outer" and not runs(box, "sleep 1000")
    assert state_of(box) == "before"


def test_fork_and_trial_release_their_checkpoints(new_box, own_store):
    box = new_box(store=own_store)
    box.fork()[0].close()
    with box.trial():
        assert len(own_store.checkpoints()) == 1
    with box.trial():
        box.close()
    assert own_store.checkpoints() == []


WAITS_FOR_GO = {
    "run": "echo started; until [ -e go ]; do sleep 0.01; done; echo ended",
    "shell": "echo started; until [ -e go ]; do sleep 0.01; done; echo ended",
    "run_code": "import os, time\nprint('started')\nwhile not os.path.exists('go'): time.sleep(0.01)\nprint('ended')",
}


def call_in_flight(pool, box, method):
    started = threading.Event()
    call = pool.submit(getattr(box, method), WAITS_FOR_GO[method], timeout=PATIENCE, on_output=lambda _: started.set())
    assert started.wait(PATIENCE)
    return call


@pytest.mark.parametrize("method", WAITS_FOR_GO)
def test_a_call_in_flight_goes_on_through_checkpoints(box, method):
    with ThreadPoolExecutor() as pool:
        call = call_in_flight(pool, box, method)
        for step in range(5):
            box.files.write("step", str(step))
            box.checkpoint()
        box.files.write("go", "")
        assert call.result().ok and call.result().stdout == "started\nended\n"


@pytest.mark.parametrize("method", WAITS_FOR_GO)
def test_rollback_ends_a_call_in_flight(box, method):
    start = saved(box, "start")
    with ThreadPoolExecutor() as pool:
        call = call_in_flight(pool, box, method)
        box.rollback(start)
        assert isinstance(call.exception(), deltabox.RolledBack)
    assert state_of(box) == "start"


@pytest.mark.parametrize(("method", "next_call"), [("shell", "echo next"), ("run_code", "print('next')")])
def test_going_back_to_the_middle_of_a_call(box, method, next_call):
    with ThreadPoolExecutor() as pool:
        call = call_in_flight(pool, box, method)
        middle = box.checkpoint()
        box.files.write("go", "")
        assert call.result().ok
    box.rollback(middle)
    box.files.write("go", "")
    assert getattr(box, method)(next_call, timeout=PATIENCE).stdout == "next\n"


def test_no_output_is_lost_or_doubled_by_checkpoints(box):
    with ThreadPoolExecutor() as pool:
        call = pool.submit(output, box, "i=0; until [ -e stop ]; do echo $((i++)); touch started; done")
        wait_until(lambda: box.files.exists("started"))
        for _ in range(20):
            box.checkpoint()
        box.files.write("stop", "")
        lines = call.result().split()
    assert lines == [str(number) for number in range(len(lines))]


def test_files_and_memory_are_from_one_instant(box):
    execute(
        box,
        """
        import os, threading
        count, stop, log = 0, False, os.open("log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        def write():
            global count
            while not stop:
                count += os.write(log, b"x")
        writer = threading.Thread(target=write)
        writer.start()
        """,
    )
    for checkpoint in [box.checkpoint() for _ in range(5)]:
        box.rollback(checkpoint)
        assert value(box, "stop = True; writer.join(); os.path.getsize('log') - count") == 0


def test_a_process_handle_follows_the_present_state(box):
    before = box.checkpoint()
    process = box.start("n=0; while read; do echo $((++n)); done")
    process.send("\n")
    assert read_until(process, "\n") == "1\n"
    running = box.checkpoint()
    process.kill()
    assert process.wait(PATIENCE) == -9

    box.rollback(before)
    with pytest.raises(deltabox.RolledBack):
        process.poll()
    box.rollback(running)
    assert process.poll() is None
    process.send("\n")
    assert read_until(process, "\n") == "2\n"


def test_the_shell_is_rolled_back(box):
    box.shell("cd src; word=before")
    start = box.checkpoint()
    box.shell("cd /; word=after")
    box.rollback(start)
    assert box.shell("echo $word $PWD").stdout == "before /workspace/src\n"


def test_unsupported_state_is_named_and_the_sandbox_runs_on(new_box, workspace):
    box = new_box(workspace, engine="fork")
    good = saved(box, "good")
    set_state(box, "refused")
    pid = value(box, "import os; odd = open('/proc/self/ns/uts'); os.getpid()")
    for attempt in (box.checkpoint, box.fork):
        with pytest.raises(deltabox.UnsupportedState, match=rf"(?is)(?=.*\b{pid}\b)(?=.*python)(?=.*namespace)"):
            attempt()
        assert state_of(box) == "refused"
    execute(box, "odd.close()")
    mended = box.checkpoint()
    for target, state in [(good, "good"), (mended, "refused")]:
        box.rollback(target)
        assert state_of(box) == state


def test_sandboxes_work_in_parallel(box):
    start = saved(box, "start")

    def search(index):
        with start.fork()[0] as fork:
            for step in range(5):
                mine = saved(fork, f"{index} {step}")
                fork.rollback(start)
                assert state_of(fork) == "start"
                fork.rollback(mine)
            return state_of(fork)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(search, range(4))) == [f"{index} 4" for index in range(4)]


def later_checkpoint(box):
    box.files.write("state", "changed")
    return box.checkpoint()


def test_a_program_that_is_started_again_after_a_checkpoint_keeps_its_path(box):
    pids = []
    for _ in range(3):
        pids.append(box.start("exec sleep 1000").pid)
        wait_until(lambda: output(box, f"cat /proc/{pids[-1]}/comm").strip() == "sleep")
        later_checkpoint(box)
    box.rollback(later_checkpoint(box))
    later_checkpoint(box)
    assert len(set(output(box, "readlink " + " ".join(f"/proc/{pid}/exe" for pid in pids)).split())) == 1


def test_a_host_file_that_is_mapped_again_after_a_checkpoint_keeps_its_path(box):
    execute(box, "import mmap, os; path = os.path.realpath('/bin/cat'); mappings = []")
    for _ in range(3):
        execute(box, "with open(path) as file: mappings.append(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))")
        later_checkpoint(box)
    box.rollback(later_checkpoint(box))
    later_checkpoint(box)
    assert value(box, "[line.split()[-1] == path for line in open('/proc/self/maps') if '/cat' in line]") == [True] * 3
