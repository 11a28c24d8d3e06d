"""evict(), the budget, and lightweight checkpoints."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

import deltabox
from outside import children, family, memory
from stored import MIB, allocated, assert_busy, assert_runs, begin, data, make_busy, stepped
from support import PATIENCE, execute, output, read_until, runs, value, wait_until


@pytest.fixture
def box(new_box, own_store):
    return new_box(store=own_store)


def test_an_evicted_checkpoint_comes_back_whole_and_is_warm_again(box, own_store):
    start = make_busy(box).checkpoint()
    for round in (1, 2):
        assert start.warm
        start.evict()
        start.evict()
        assert (start.warm, start.persisted, own_store.stats().evictions) == (False, False, round)
        assert_busy(box)
        box.rollback(start)
        with start.fork()[0] as fork:
            assert_busy(fork)
        assert own_store.stats().cold_restores == round


def test_evicting_frees_the_memory(tmp_path):
    others = children(os.getpid())
    with deltabox.Store(tmp_path) as store:
        with deltabox.Sandbox(store=store) as box:
            start = stepped(begin(box, 64), 1)
        [helper] = children(os.getpid()) - others
        store.settle()
        assert memory(family(helper))[0] > 64 * MIB
        start.evict()
        wait_until(lambda: memory(family(helper))[0] < 32 * MIB, lambda: memory(family(helper)))
        assert (store.stats().warm, store.stats().warm_bytes, store.stats().spares) == (0, 0, 0)
        assert_runs(start)


def test_process_handles_unread_output_and_inode_numbers_outlast_an_eviction(box):
    process = box.start("echo unread; touch started; cat")
    wait_until(lambda: box.files.exists("started"))
    inode = value(box, "import os; log = open('log', 'w'); os.fstat(log.fileno()).st_ino")
    start = box.checkpoint()
    start.evict()
    process.kill()
    box.rollback(start)
    process.send("sent\n")
    assert read_until(process, "sent\n") == "unread\nsent\n"
    assert value(box, "os.fstat(log.fileno()).st_ino") == inode


def test_many_threads_restore_and_evict_one_checkpoint(box):
    start = stepped(begin(box), 1)

    def use(_):
        for _ in range(4):
            start.evict()
            assert_runs(start)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(use, range(4)))


def test_the_default_budget_is_a_quarter_of_memory(own_store):
    assert 0 < own_store.stats().memory_budget <= os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 4


def test_with_no_budget_everything_goes_to_disk_and_works(tmp_path):
    with deltabox.Store(tmp_path, memory=0) as store, deltabox.Sandbox(store=store) as box:
        begin(box)
        chain = [stepped(box, n) for n in range(4)]
        with box.trial():
            execute(box, "step(9)")
        with box.fork()[0] as fork:
            assert value(fork, "digest()") == chain[-1].name
        for checkpoint in chain:
            box.rollback(checkpoint)
            assert value(box, "digest()") == checkpoint.name
        store.settle()
        assert [checkpoint.warm for checkpoint in chain] == [False] * 4
        assert set(store.usage().checkpoints) == {checkpoint.id for checkpoint in chain}


def test_a_smaller_budget_evicts_the_least_recently_used(tmp_path):
    with deltabox.Store(tmp_path, spares=False) as store:
        with deltabox.Sandbox(store=store) as box:
            begin(box, 8)
            chain = [stepped(box, n, pages=2048) for n in range(8)]
        assert_runs(chain[0])
        store.settle()
        assert store.stats().warm == 8 and store.stats().warm_bytes > 64 * MIB
        deltabox.Store(tmp_path, memory="48M").settle()
        assert store.stats().warm_bytes <= 48 * MIB
        assert (chain[0].warm, chain[1].warm, chain[-1].warm) == (True, False, True)
        for checkpoint in chain:
            assert_runs(checkpoint)


def test_stats_give_the_memory_that_keeps_track_of_what_is_on_disk(box, own_store):
    start = stepped(begin(box, 32), 1)
    assert own_store.stats().cold_bytes == 0
    start.evict()
    assert MIB / 2 < own_store.stats().cold_bytes < 2 * MIB


def test_an_evicted_checkpoint_leaves_the_disk_at_its_release_or_the_program_s_end(box, own_store):
    begin(box, 8)
    first, second = stepped(box, 1, pages=2048), stepped(box, 2, pages=2048)
    first.evict()
    second.evict()
    before = allocated(data(own_store))
    first.release()
    own_store.settle()
    assert allocated(data(own_store)) < before - 8 * MIB
    assert_runs(second)
    own_store.close()
    assert allocated(data(own_store)) < 64 * 1024


@pytest.fixture
def idle(box):
    """A sandbox whose interpreter is waiting for code, as it was at the last checkpoint."""
    execute(
        box,
        """
        import mmap, os, signal
        x, caught = 1, []
        open("note", "w").write("text")
        signal.signal(signal.SIGUSR1, lambda *_: caught.append("signal"))
        shared, reader, writer = os.memfd_create("shared"), *os.pipe2(os.O_NONBLOCK)
        os.write(shared, b"old"), os.write(writer, b"old")
        open("/tmp/names", "w").write(f"pid={os.getpid()} shared={shared} writer={writer}")
        """,
    )
    wait_until(lambda: is_lightweight(box)[1])
    return box


def is_lightweight(box):
    before = box.store.stats().lightweight
    return box.checkpoint(), box.store.stats().lightweight > before


@pytest.mark.parametrize("command", ["cat note", "grep -r text .", "rm -f absent; false && echo > note"])
def test_a_command_that_changes_nothing_gives_a_lightweight_checkpoint(idle, command):
    earlier = idle.store.checkpoints()
    idle.run(command)
    checkpoint, lightweight = is_lightweight(idle)
    assert lightweight and checkpoint.parent == earlier[-1]
    execute(idle, "x = 2; os.remove('note')")
    for before in earlier:
        before.release()
    for _ in range(2):
        idle.rollback(checkpoint)
        assert (value(idle, "x"), idle.files.read("note")) == (1, "text")
        checkpoint.evict()


def test_a_lightweight_checkpoint_stores_almost_nothing(idle):
    idle.checkpoint().persist()
    output(idle, "cat note")
    checkpoint = idle.checkpoint()
    checkpoint.persist()
    assert idle.store.usage().checkpoints[checkpoint.id].own_bytes < 64 * 1024


@pytest.mark.parametrize(
    ("change", "question", "answer"),
    [
        (lambda box: output(box, "cat note > copy"), "open('copy').read()", "text"),
        (lambda box: output(box, "chmod 600 note"), "os.stat('note').st_mode & 0o777", 0o600),
        (lambda box: box.files.remove("note"), "os.listdir()", []),
        (lambda box: execute(box, "x = 2"), "x", 2),
    ],
    ids=["a cat that writes", "a mode", "a removal", "a variable"],
)
def test_a_change_gives_a_full_checkpoint(idle, change, question, answer):
    change(idle)
    checkpoint, lightweight = is_lightweight(idle)
    idle.rollback(checkpoint)
    assert (lightweight, value(idle, question)) == (False, answer)


@pytest.mark.parametrize(
    ("command", "question", "answer"),
    [
        ("kill -USR1 $pid", "caught", ["signal"]),
        ("printf new 1<> /proc/$pid/fd/$shared", "os.pread(shared, 9, 0)", b"new"),
        ("printf new > /proc/$pid/fd/$writer", "os.read(reader, 9)", b"oldnew"),
        ("renice -n 7 -p $pid", "os.getpriority(os.PRIO_PROCESS, 0)", 7),
    ],
    ids=["a signal", "shared memory", "a pipe", "a priority"],
)
def test_what_a_command_does_to_the_idle_interpreter_is_kept(idle, command, question, answer):
    output(idle, f". /tmp/names; {command}")
    idle.rollback(idle.checkpoint())
    assert value(idle, question) == answer


def test_a_write_into_the_idle_interpreter_s_memory_is_kept(idle):
    address = value(idle, "import ctypes; word = ctypes.create_string_buffer(b'old'); ctypes.addressof(word)")
    wait_until(lambda: is_lightweight(idle)[1])
    poke = f". /tmp/names; printf new | dd of=/proc/$pid/mem bs=1 seek={address} conv=notrunc"
    if not idle.run(poke, timeout=PATIENCE).ok:
        pytest.skip("this host lets no process write into another's memory")
    idle.rollback(idle.checkpoint())
    assert value(idle, "word.value") == b"new"


def test_a_process_that_a_command_left_is_kept(idle):
    output(idle, "sleep 1000 > /dev/null 2>&1 &")
    wait_until(lambda: runs(idle, "sleep 1000"))
    idle.rollback(idle.checkpoint())
    assert runs(idle, "sleep 1000")


def test_memory_that_a_thread_changes_between_calls_is_kept(idle):
    source = """
        import threading
        def count():
            global x
            while os.read(orders, 1):
                x += 1
                os.write(answers, b".")
        (orders, to_thread), (from_thread, answers) = os.pipe(), os.pipe()
        threading.Thread(target=count, daemon=True).start()
        f"printf . > /proc/{os.getpid()}/fd/{to_thread}; head -c 1 /proc/{os.getpid()}/fd/{from_thread}"
    """
    nudge = value(idle, source)
    wait_until(lambda: is_lightweight(idle)[1])
    assert output(idle, nudge) == "."
    checkpoint, lightweight = is_lightweight(idle)
    idle.rollback(checkpoint)
    assert (lightweight, value(idle, "x")) == (False, 2)
