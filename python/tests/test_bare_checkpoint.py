"""A checkpoint leaves the running sandbox as it is, and shares nothing with it that can change."""

import os
import textwrap

import pytest

from support import execute, output, read_until, require_criu, value

PRELUDE = """
import ctypes, mmap, os, resource, shutil, socket, subprocess, time
libc = ctypes.CDLL(None)
libc.mmap.restype = ctypes.c_void_p

def map_privately(fd, size):
    "Unlike mmap.mmap, it keeps no descriptor."
    address = libc.mmap(None, ctypes.c_size_t(size), 3, mmap.MAP_PRIVATE, fd, ctypes.c_long(0))
    return (ctypes.c_char * size).from_address(address)

def write(path, data):
    with open(path, "wb") as file:
        file.write(data)
"""
BIND = "bound = socket.socket(socket.AF_UNIX); bound.bind('/tmp/socket'); bound.listen()"

HOLDINGS = {
    "plain files": "log = open('log', 'w')",
    "a socket file": BIND + "; watched.append('/tmp/socket')",
    "a file in flight": "socket.send_fds(pair[0], [b'x'], [fd := os.open('/etc/hosts', os.O_RDONLY)]); os.close(fd)",
    "a tight limit": "resource.setrlimit(resource.RLIMIT_NOFILE, (24, 1024))",
    "empty datagrams": "[pair[0].send(b'') for _ in range(3)]",
    "a deleted file": "watched.append(os.open('/tmp', os.O_TMPFILE | os.O_RDWR))",
    "a FIFO": "os.mkfifo('fifo'); watched.append(os.open('fifo', os.O_RDWR))",
    "a heavy child": """
        heavy = subprocess.Popen(
            ["python3", "-c", "x = b'x' * (64 << 20); print(flush=True); input()"], stdin=-1, stdout=-1
        )
        heavy.stdout.readline()
    """,
}

WITNESS = """
pipe, pair = os.pipe(), socket.socketpair(type=socket.SOCK_DGRAM)
watched = [*pipe, pair[0].fileno()]
subprocess.run("true")
while time.process_time() < 0.1:
    pass

def witness():
    stats = {pid: open(f"/proc/{pid}/stat").read().split() for pid in os.listdir("/proc") if pid.isdigit()}
    return (
        {pid: fields[21] for pid, fields in stats.items()},
        resource.getrusage(resource.RUSAGE_CHILDREN).ru_minflt,
        os.readlink("/proc/self/ns/pid"),
        [(s.st_dev, s.st_ino, s.st_mode) for s in map(os.stat, watched)],
    )
"""


@pytest.fixture(params=["fork", "criu"])
def box(request, new_box, workspace):
    if request.param == "criu":
        require_criu()
    box = new_box(workspace, engine=request.param)
    execute(box, PRELUDE)
    return box


@pytest.fixture(params=["switching", "copying out"])
def either_box(request, new_box, workspace):
    box = new_box(workspace, engine="fork")
    execute(box, PRELUDE + (BIND if request.param == "copying out" else ""))
    return box


def clones(checkpoint, other_store, tmp_path):
    """A fork of the checkpoint as it is, once evicted, and once loaded into another store."""
    for step in ("warm", "evicted", "loaded"):
        if step == "evicted":
            checkpoint.evict()
        elif step == "loaded":
            checkpoint.save(tmp_path / checkpoint.id)
            checkpoint = other_store.load(tmp_path / checkpoint.id)
        with checkpoint.fork()[0] as fork:
            yield fork


@pytest.mark.parametrize("holding", HOLDINGS)
def test_the_same_processes_run_on(box, holding):
    execute(box, WITNESS + textwrap.dedent(HOLDINGS[holding]))
    before = value(box, "witness()")
    for turn in range(3):
        used = value(box, f"write('turn', b'{turn}'); time.process_time()")
        checkpoint = box.checkpoint()
        assert value(box, "witness()") == before
        assert value(box, "time.process_time()") >= used
    execute(box, "write('turn', b'later')")
    with checkpoint.fork()[0] as fork:
        assert fork.files.read("turn") == "2"


def test_copies_and_switches_take_turns(new_box, workspace):
    box = new_box(workspace)
    execute(box, PRELUDE)
    saved = []
    for step in ("pass", BIND, "import decimal", "bound.close()", "os.unlink('/tmp/socket'); import sqlite3; " + BIND):
        execute(box, f"{step}\nturn = {len(saved)}; write('turn', b'%d' % turn); write(f'file{{turn}}', b'')")
        saved.append(box.checkpoint())
    for index in (2, 4, 1, 3, 0):
        box.rollback(saved[index])
        box.checkpoint().evict()
        assert value(box, "turn, open('turn').read()") == (index, str(index))
        assert output(box, "echo file*").split() == [f"file{turn}" for turn in range(index + 1)]


def test_a_switch_copies_nothing(new_box, own_store):
    box = new_box(store=own_store)
    execute(box, "log = open('log', 'w')")
    output(box, "head -c 1000000 /dev/urandom > large")
    box.checkpoint()
    assert sum("large" in names for _, _, names in os.walk(own_store.path)) == 1


OPENINGS = {
    "open for writing": "fd = os.open('data', os.O_RDWR); view = map_privately(fd, 12288)",
    "closed": "fd = os.open('data', os.O_RDWR); view = map_privately(fd, 12288); os.close(fd)",
    "open for writing elsewhere": "fd = os.open('data', os.O_RDWR); view = map_privately(os.open('data', 0), 12288)",
    "read-only": "view = map_privately(os.open('data', 0), 12288)",
    "deleted": "fd = os.open('data', os.O_RDWR); view = map_privately(fd, 12288); os.unlink('data')",
    "a memfd": "fd = os.memfd_create('data'); os.write(fd, b'a' * 12288); view = map_privately(fd, 12288)",
}


@pytest.mark.parametrize("opening", OPENINGS)
def test_a_private_mapping_keeps_its_instant(either_box, other_store, tmp_path, opening):
    box, look = either_box, "view[0] + view[1] + view[8192]"
    execute(box, f"write('data', b'a' * 12288); {OPENINGS[opening]}; view[0] = b'p'")
    first = box.checkpoint()
    if opening in ("closed", "read-only"):
        execute(box, "fd = os.open('data', os.O_RDWR)")
    execute(box, "os.pwrite(fd, b'b' * 12288, 0)")
    seen = value(box, look)
    assert seen == b"pab" or opening == "read-only"
    second = box.checkpoint()
    execute(box, "os.ftruncate(fd, 0)")
    box.close()
    for checkpoint, expected in ((first, b"paa"), (second, seen)):
        for clone in clones(checkpoint, other_store, tmp_path):
            assert value(clone, look) == expected
            clone.rollback(clone.checkpoint())
            assert value(clone, look) == expected


def test_a_mapping_that_is_older_than_the_copy_up_of_its_file(either_box, other_store, tmp_path):
    execute(either_box, "view = map_privately(os.open('README', 0), 5); os.write(os.open('README', 1), b'HELLO')")
    seen = value(either_box, "view[:]")
    either_box.checkpoint()
    for clone in clones(either_box.checkpoint(), other_store, tmp_path):
        assert (value(clone, "view[:]"), clone.files.read("README")) == (seen, "HELLO\n")


@pytest.mark.parametrize("deleted", ["", " (deleted)"])
def test_a_checkpoint_keeps_its_own_program(either_box, deleted):
    box = either_box
    program = box.start("cp /bin/cat tool && exec ./tool")
    program.send("ready\n")
    read_until(program, "ready\n")
    if deleted:
        output(box, "rm tool")
    box.checkpoint()
    box.rollback(box.checkpoint())  # it now has an anchor, and a template
    checkpoint = box.checkpoint()
    program.kill()
    program.wait(30)
    output(box, "cat /bin/true > tool; rm tool")
    box.rollback(checkpoint)
    assert output(box, f"readlink /proc/{program.pid}/exe") == f"/workspace/tool{deleted}\n"
    output(box, f"cmp /bin/cat /proc/{program.pid}/exe")
    program.send("still\n")
    read_until(program, "still\n")


def test_clones_keep_the_paths_of_their_libraries(either_box):
    box, paths = either_box, "sorted({line.split(None, 5)[5] for line in open('/proc/self/maps') if '/' in line})"
    execute(box, "shutil.copy('/bin/true', 'own'); view = map_privately(os.open('own', 0), 9)")
    before = value(box, f"os.readlink('/proc/self/exe'), {paths}")
    box.checkpoint()
    checkpoint = box.checkpoint()
    execute(box, "os.rename('own', 'moved')")
    box.close()
    with checkpoint.fork()[0] as fork:
        for _ in range(2):
            assert value(fork, f"os.readlink('/proc/self/exe'), {paths}") == before
            fork.rollback(fork.checkpoint())


@pytest.mark.parametrize("place", ["new", "/workspace"])
def test_a_half_read_directory_resumes_in_any_order(either_box, other_store, tmp_path, place):
    box = either_box
    execute(box, f"place = {place!r}; os.makedirs(place, exist_ok=True)")
    for turn in range(3):  # each third of the names gets a layer of its own
        execute(box, f"[write(f'{{place}}/{{n:0200}}', b'') for n in range({turn}, 600, 3)]")
        box.checkpoint()
    execute(box, "names = os.listdir(place); listing = os.scandir(place); seen = [next(listing).name]")
    execute(box, "[os.utime(f'{place}/{name}') for name in names[::7]]; kept = open(f'{place}/{min(names)}', 'a')")
    checkpoint = box.checkpoint()
    finish = "sorted(seen + [entry.name for entry in listing]) == sorted(names) == sorted(os.listdir(place))"
    assert value(box, finish)
    for clone in clones(checkpoint, other_store, tmp_path):
        execute(clone, "seen += [next(listing).name for _ in range(200)]")
        clone.rollback(clone.checkpoint())
        assert value(clone, finish)


def test_inotify_reports_nothing_of_a_checkpoint(box):
    execute(box, "write('data', b'a' * 4096); view = map_privately(os.open('data', 0), 4096)")
    execute(box, "watcher = libc.inotify_init1(os.O_NONBLOCK); libc.inotify_add_watch(watcher, b'.', 0xFFF)")
    box.checkpoint()
    with pytest.raises(AssertionError, match="BlockingIOError"):
        execute(box, "os.read(watcher, 4096)")


@pytest.mark.parametrize("family", ["AF_UNIX", "AF_INET"])
def test_empty_datagrams_are_in_every_checkpoint(either_box, family):
    box, queue = either_box, []
    execute(box, f"sender, receiver = (socket.socket(socket.{family}, socket.SOCK_DGRAM) for _ in 'ab')")
    execute(box, f"receiver.bind({'' if family == 'AF_UNIX' else ('127.0.0.1', 0)!r})")
    execute(box, "sender.connect(receiver.getsockname()); receiver.setblocking(False)")
    drain = "def drain():\n  try:\n    return [receiver.recv(9)] + drain()\n  except BlockingIOError:\n    return []"
    execute(box, drain)
    for taken, sent in [(0, [b"", b"", b"", b"a", b""]), (0, []), (1, [b""]), (2, [b"a", b""]), (3, [b"", b""])]:
        assert value(box, f"[receiver.recv(9) for _ in range({taken})]") == queue[:taken]
        execute(box, f"[sender.send(message) for message in {sent}]")
        queue = queue[taken:] + sent
        with box.fork(1)[0] as fork:
            assert value(fork, "drain()") == queue
    assert value(box, "drain(), receiver.getsockopt(socket.SOL_SOCKET, 35)") == (queue, 0)  # SO_TIMESTAMPNS


CHURN = """
import ctypes, mmap, random, resource, sys, zlib
libc, chance = ctypes.CDLL(None), random.Random(1)
PAGE, heap = 4096, []
blocks = [mmap.mmap(-1, size << 20, mmap.MAP_PRIVATE) for size in (1, 2, 3, 12)]
for block in blocks:
    block.write(chance.randbytes(len(block)))
frozen = mmap.mmap(-1, 32 * PAGE, mmap.MAP_PRIVATE)
address = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(frozen)))
source = open("/dev/urandom", "rb", buffering=0)
resource.setrlimit(resource.RLIMIT_NOFILE, (int(sys.argv[1]), 1024))

def change():
    block = chance.choice(blocks)
    at = chance.randrange(len(block) // PAGE - 8) * PAGE
    kind = chance.randrange(8)
    if kind == 0:
        block[at] = chance.randrange(256)
    elif kind == 1:
        block[at : at + 2 * PAGE] = bytes(2 * PAGE)
    elif kind == 2:
        block.madvise(mmap.MADV_DONTNEED, at, 4 * PAGE)
    elif kind == 3:
        source.readinto(memoryview(block)[at : at + 3 * PAGE])
    elif kind == 4 and block is not blocks[3]:
        block.resize(chance.randrange(64, 1024) * PAGE)
    elif kind == 5:
        blocks[0].close()
        blocks[0] = mmap.mmap(-1, 1 << 20, mmap.MAP_PRIVATE)
        blocks[0].write(chance.randbytes(100_000))
    elif kind == 6:
        heap[:] = heap[: chance.randrange(400)] + [chance.randbytes(3000) for _ in range(200)]
    else:
        libc.mprotect(address, len(frozen), 3)
        frozen[at % len(frozen)] = chance.randrange(256)
        libc.mprotect(address, len(frozen), 1)

for line in sys.stdin:
    for _ in range(int(line)):
        change()
    print(zlib.crc32(b"".join([*blocks, frozen, *heap])), flush=True)
"""


@pytest.mark.parametrize("descriptors", [100, 4])
def test_each_checkpoint_of_a_process_with_no_anchor_has_its_own_memory(either_box, descriptors):
    """With no descriptor to spare its writes cannot be tracked, as on an older kernel."""
    box = either_box
    box.files.write("churn.py", CHURN)
    process = box.start(f"exec python3 churn.py {descriptors}")

    def digest(changes):
        process.send(f"{changes}\n")
        return read_until(process, "\n")

    saved = [(digest(turn % 5 * 3), box.checkpoint()) for turn in range(20)]
    saved[-1][1].evict()
    saved.append((digest(9), box.checkpoint()))
    for expected, checkpoint in saved:
        box.rollback(checkpoint)
        assert digest(0) == expected
        digest(20)


def test_checkpoints_of_a_process_with_no_anchor_share_its_memory(new_box):
    box = new_box(engine="fork")
    source = "x = bytearray(b'x') * (64 << 20)\nwhile True: print(flush=True); x[int(input()) << 20] = 0"
    process = box.start(f'exec python3 -c "{source}"')
    for turn in range(8):
        read_until(process, "\n")
        checkpoint = box.checkpoint()
        process.send(f"{turn}\n")
    with checkpoint.fork()[0] as fork:
        share = int(output(fork, f"grep Private_Dirty /proc/{process.pid}/smaps_rollup").split()[1])
    assert share < (64 << 10) / 16
