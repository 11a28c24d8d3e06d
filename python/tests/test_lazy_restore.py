"""A process that runs before its pages have been copied can do anything with them, and cannot tell."""

import logging
import os
from pathlib import Path

import pytest

import deltabox
from support import execute, value

SETUP = """
import ctypes, errno, mmap, os, random, resource, select, signal, socket, subprocess, threading, time, zlib
MIB = 1 << 20
libc = ctypes.CDLL(None)
def region(size, contents=None):
    made = mmap.mmap(-1, size * MIB + 4096, flags=mmap.MAP_PRIVATE)
    made.write(contents or random.Random(size).randbytes(size * MIB))
    return made
def address(of):
    return ctypes.addressof(ctypes.c_char.from_buffer(of))
libc.syscall.restype = ctypes.c_long
def program_break():
    return libc.syscall(12, ctypes.c_long(0))
def anonymous(maps):
    return "deltabox-data" not in maps and "memfd:deltabox " not in maps
ballast, data, ones = region(32), region(3), region(2, b"\\1" * (2 * MIB))
ballast.madvise(mmap.MADV_HUGEPAGE)
data[MIB : MIB + 8 * 4096] = bytes(8 * 4096)  # which is not stored
whole, original = zlib.crc32(ballast), data[:]
opened_before = open("/proc/self/maps")
"""

FIRST_STEPS = {
    "drop": """
data.madvise(mmap.MADV_DONTNEED, 0, MIB)
assert data[:] == bytes(MIB) + original[MIB:]
""",
    "free": """
data.madvise(mmap.MADV_FREE, 0, 4096)
assert data[4096:] == original[4096:]
""",
    "wipe": """
data.madvise(18)  # MADV_WIPEONFORK
if (child := os.fork()) == 0:
    os._exit(any(data[:]))
assert os.waitpid(child, 0)[1] == 0
""",
    "grow": """
data.resize(MIB // 2)
data.resize(8 * MIB)
assert data[:] == original[: MIB // 2] + bytes(15 * MIB // 2)
""",
    "protect": """
assert libc.mprotect(ctypes.c_void_p(address(data)), 4096, mmap.PROT_READ) == 0
with open("/dev/zero", "rb", buffering=0) as zeros:
    assert libc.read(zeros.fileno(), ctypes.c_void_p(address(data)), 1) == -1
assert data[:] == original
""",
    "fork": """
if (child := os.fork()) == 0:
    os._exit(data[:] != original or not anonymous(open("/proc/self/maps").read()))
assert os.waitpid(child, 0)[1] == 0
""",
    "maps": "assert anonymous(open('/proc/self/maps').read())",
    "maps opened before": "assert anonymous(opened_before.read())",
    "tracer": "assert 'TracerPid:\\t0\\n' in open('/proc/self/status').read()",
    "write": """
wanted = bytearray(original)
for each in data, wanted:
    each[5:9], each[8192:12288], each[MIB + 4096] = b"mine", bytes(4096), 7
assert data[MIB + 8192] == 0
with open("/dev/zero", "rb", buffering=0) as zeros:
    zeros.readinto(memoryview(ones)[4096:8192])
os.getpriority(os.PRIO_PROCESS, 0)  # which waits for the memory
assert data[:] == wanted and ones[: 2 * MIB] == b"\\1" * 4096 + bytes(4096) + b"\\1" * (2 * MIB - 8192)
""",
    "signal": """
caught = []
signal.signal(signal.SIGALRM, lambda *_: caught.append(1))
signal.setitimer(signal.ITIMER_REAL, 0.001)
while not caught:
    time.sleep(0.001)
assert caught == [1]
""",
    "ignored signal": """
signal.signal(signal.SIGALRM, signal.SIG_IGN)
waiter = select.epoll()
signal.setitimer(signal.ITIMER_REAL, 0.001)
assert libc.epoll_wait(waiter.fileno(), ctypes.create_string_buffer(12), 1, 60) == 0
""",
    "timed wait": "begun = time.monotonic(); assert libc.poll(None, 0, 80) == 0 and time.monotonic() - begun >= 0.08",
}

# The twins start in the middle of the largest gap. Where nothing is mapped, a read into memory only fails.
FIND_SHELTER = """
edges = [int(edge, 16) for line in open("/proc/self/maps") for edge in line.split()[0].split("-")]
gaps = [(low, high) for low, high in zip(edges[1::2], edges[2::2]) if high < 1 << 47]
low, high = max(gaps, key=lambda gap: gap[1] - gap[0])
noise = open("/dev/urandom", "rb", buffering=0)
def scribble():
    written = 0
    while libc.read(noise.fileno(), ctypes.c_void_p((low + high) // 2 + 24 * MIB), 8) > 0:
        written += 1
    return written
"""

BUSY_THREADS = """
counts, running = memoryview(ballast).cast("Q"), True
def count(which):
    while running:
        for page in range(which, 4096, 8):
            counts[page * 512] += 1
        rounds[which] += 1
        time.sleep(0.0001)
for page in range(4096):
    counts[page * 512] = 0
rounds = [0] * 4
threads = [threading.Thread(target=count, args=(which,)) for which in range(4)]
for thread in threads:
    thread.start()
"""


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    with deltabox.Store(tmp_path_factory.mktemp("lazy"), spares=False) as store:
        box = deltabox.Sandbox(store=store)
        execute(box, SETUP)
        yield box, box.checkpoint()


@pytest.fixture
def steps(caplog):
    """Counts the helper's steps of a name."""
    caplog.set_level(logging.DEBUG, "deltabox")

    def count(store, name):
        store.settle()
        return sum(f"helper: {name} " in record.getMessage() for record in caplog.records)

    return count


def roll_back_cold(box, checkpoint):
    checkpoint.evict()
    box.store.settle()
    box.rollback(checkpoint)


@pytest.mark.parametrize("step", FIRST_STEPS)
def test_the_first_step_finds_ordinary_memory(prepared, steps, step):
    box, start = prepared
    roll_back_cold(box, start)
    execute(box, FIRST_STEPS[step])
    assert steps(box.store, "restore.land") == 1
    assert value(box, "zlib.crc32(ballast) == whole and anonymous(open('/proc/self/maps').read())")


def test_a_command_sees_ordinary_memory(prepared):
    box, start = prepared
    roll_back_cold(box, start)
    assert "deltabox-data" not in box.run("cat /proc/[0-9]*/maps").stdout


def test_the_checkpoint_and_the_next_one_each_have_their_own_memory(prepared):
    box, start = prepared
    roll_back_cold(box, start)
    execute(box, "data[:4] = b'next'; later = bytearray(MIB)")
    after = box.checkpoint()
    box.rollback(start)
    assert value(box, "data[:] == original and zlib.crc32(ballast) == whole and 'later' not in dir()")
    box.rollback(after)
    assert value(box, "data[:] == b'next' + original[4:] and zlib.crc32(ballast) == whole")
    after.release()


def test_the_checkpoint_becomes_warm_with_the_pages_that_the_sandbox_got(prepared):
    box, start = prepared
    box.rollback(start)
    before = value(box, "program_break()")
    roll_back_cold(box, start)
    execute(box, "libc.sbrk(MIB); data[:4] = b'mine'")
    box.store.settle()
    rollup = dict(line.split()[:2] for line in value(box, "open('/proc/self/smaps_rollup').readlines()"))
    assert int(rollup["Shared_Dirty:"]) >= 32 << 10
    box.rollback(start)
    assert value(box, "program_break()") == before
    assert value(box, "data[:] == original and zlib.crc32(ballast) == whole")


def test_a_process_cannot_change_its_checkpoint_through_the_memory_that_is_being_filled(prepared):
    box, start = prepared
    box.rollback(start)
    execute(box, FIND_SHELTER)
    knowing = box.checkpoint()
    for _ in range(20):  # on a busy machine the twins can have landed before the interpreter's turn
        roll_back_cold(box, knowing)
        if value(box, "scribble()"):
            break
    else:
        pytest.fail("the twins were not found")
    box.store.settle()
    box.rollback(knowing)
    assert value(box, "data[:] == original and zlib.crc32(ballast) == whole")
    knowing.release()


def test_forks_of_a_cold_checkpoint_share_one_copy(prepared, steps):
    box, start = prepared
    start.evict()
    for fork in start.fork(2):
        with fork:
            assert value(fork, "zlib.crc32(ballast) == whole")
    assert (steps(box.store, "read.template"), steps(box.store, "restore.map")) == (1, 0)


def test_no_write_of_a_busy_thread_is_lost(prepared, steps):
    box, start = prepared
    box.rollback(start)
    execute(box, BUSY_THREADS)
    busy = box.checkpoint()
    for _ in range(3):
        roll_back_cold(box, busy)
        box.store.settle()
        execute(box, "running = False; [thread.join() for thread in threads]")
        assert value(box, "all(counts[page * 512] == (rounds + [0] * 4)[page % 8] for page in range(4096))")
    assert steps(box.store, "restore.land") == 3
    busy.release()


def test_a_sandbox_can_end_before_its_memory_is_filled(prepared):
    box, start = prepared
    for _ in range(3):
        start.evict()
        [fork] = start.fork(1)
        fork.close()
        box.rollback(start)
        assert value(box, "data[:] == original and zlib.crc32(ballast) == whole")


def test_a_process_that_limits_its_mappings_is_not_charged_for_more(prepared):
    box, start = prepared
    box.rollback(start)
    execute(box, "size = int(open('/proc/self/statm').read().split()[0]) * 4096")
    execute(box, "resource.setrlimit(resource.RLIMIT_AS, (size + 16 * MIB, -1))")
    limited = box.checkpoint()
    roll_back_cold(box, limited)
    execute(box, "mmap.mmap(-1, 8 * MIB, flags=mmap.MAP_PRIVATE).close()")
    limited.release()


def damage(store):
    """Changes a page in the middle of the largest segment, and puts its times back."""
    segment = max(Path(store.path).glob("deltabox-data/blocks/*"), key=lambda path: path.stat().st_size)
    before = segment.stat()
    with segment.open("r+b") as file:
        file.seek((20 << 20) + 100)
        file.write(b"damage")
    os.utime(segment, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_damage_after_a_restore_has_verified_the_blocks_reaches_no_process(own_store):
    box = deltabox.Sandbox(store=own_store)
    execute(box, SETUP)
    start = box.checkpoint()
    roll_back_cold(box, start)
    execute(box, "mark = 1")
    own_store.settle()
    start.evict()
    damage(own_store)
    with pytest.raises(deltabox.CorruptCheckpoint):
        box.rollback(start)
    assert value(box, "mark, zlib.crc32(ballast) == whole") == (1, True)


def test_damage_while_the_blocks_are_mapped_gives_no_wrong_answer(own_store):
    box = deltabox.Sandbox(store=own_store)
    execute(box, SETUP)
    roll_back_cold(box, box.checkpoint())
    damage(own_store)
    try:
        answer = box.run_code("zlib.crc32(ballast) == whole").text
    except deltabox.SandboxClosed:
        answer = None
    assert answer in ("True", None)  # it is killed, unless the copying had ended


def test_a_sandbox_whose_memory_cannot_be_filled_ends_and_can_roll_back_again(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("DELTABOX_FAILPOINTS", str(tmp_path))
    with deltabox.Store(tmp_path / "store", spares=False) as store:
        box = deltabox.Sandbox(store=store, engine="fork")
        execute(box, SETUP)
        checkpoint = box.checkpoint()
        checkpoint.evict()
        (tmp_path / "restore-fill").touch()
        box.rollback(checkpoint)
        store.settle()
        with pytest.raises(deltabox.SandboxClosed):
            box.run("true")
        assert "injected failure" in caplog.text
        box.rollback(checkpoint)
        assert value(box, "zlib.crc32(ballast) == whole")
