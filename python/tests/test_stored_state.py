"""Every kind of file and kernel object is the same after an eviction, and after a save and a load elsewhere."""

import os

import pytest

import deltabox
from conformance import harness
from skips import by_design
from support import execute, output, value

NOT_FIXTURES = {"kit", "large_shared", "net", "traffic"}
FIXTURES = sorted({path.stem for path in harness.FIXTURES.glob("*.py")} - NOT_FIXTURES)


@pytest.fixture(scope="module")
def elsewhere(tmp_path_factory):
    with deltabox.Store(tmp_path_factory.mktemp("elsewhere"), spares=False) as store:
        yield store


@pytest.fixture
def through_disk(elsewhere, tmp_path):
    """Yields sandboxes in a checkpoint's state: after an eviction, and after a move to another store."""

    def restored(checkpoint):
        checkpoint.evict()
        checkpoint.save(tmp_path / "archive")
        loaded = elsewhere.load(tmp_path / "archive")
        for source in (checkpoint, loaded):
            with source.fork(reseed=False)[0] as fork:
                yield fork
        loaded.release()

    return restored


@pytest.mark.parametrize("name", FIXTURES)
def test_kernel_state(box, through_disk, name):
    if name == "unix_users" and os.geteuid() != 0:
        pytest.skip(by_design("a second user ID needs root"))
    harness.install(box, "net")
    harness.set_up(box, name)
    for fork in through_disk(box.checkpoint()):
        harness.check_and_damage(fork)


def test_an_alternate_signal_stack(box, through_disk):
    question = "stack = (ctypes.c_long * 3)(); ctypes.CDLL(None).sigaltstack(None, stack); list(stack)"
    expected = value(box, f"import ctypes, faulthandler; faulthandler.enable(2); {question}")
    assert expected[0] and expected[2]
    for fork in through_disk(box.checkpoint()):
        assert value(fork, question) == expected


ODD_FILES = r"""
import hashlib, os, socket, stat

def write(path, content=b"content", at=0):
    with open(path, "ab"), open(path, "r+b") as file:
        file.seek(at)
        file.write(content)

for name in (b"\xff\xfe", b"new\nline", b" ", b"-rf", b"a\\b:c,d", b".wh.README", b"...", "é☃".encode(), b"n" * 255):
    write(name, name)
os.makedirs("/".join(["d" * 200] * 15))
os.mkdir("empty", 0o1777)
write("nothing", b"")
write("zeros", bytes(3 * 4096 + 1))
for size in (4095, 4096, 4097, (3 << 20) + 5):
    write(f"size-{size}", os.urandom(size))
write("sparse", b"far", 1 << 33), write("sparse", b"near", 5000), os.truncate("sparse", 1 << 34)
write("one"), os.link("one", "two"), os.link("one", "src/three")
for name, target in {"relative": "src", "absolute": "/etc", "dangling": b"../../\xff", "loop": "loop"}.items():
    os.symlink(target, name)
os.mkfifo("fifo", 0o640)
socket.socket(socket.AF_UNIX).bind("socket")
for mode in (0, 0o444, 0o4755):
    write(f"mode-{mode:o}"), os.chmod(f"mode-{mode:o}", mode)
os.mkdir("shut"), write("shut/inside"), os.chmod("shut", 0)
for path in ("one", "empty", "README"):
    os.setxattr(path, "user.note", b"\0\xff" * 300), os.setxattr(path, "user.empty", b"")
os.utime("nothing", ns=(1, -123456789)), os.utime("dangling", ns=(5, 4102444800_000000007), follow_symlinks=False)

def content(path):
    with open(path, "rb", buffering=0) as file:
        size = os.fstat(file.fileno()).st_size
        places = [0] if size < 1 << 30 else [0, 1 << 33, size - 9]
        return hashlib.sha256(b"".join(os.pread(file.fileno(), 4 << 20, at) for at in places)).hexdigest()

def survey():
    found = {}
    for directory, directories, names in os.walk(b"."):
        for path in (os.path.join(directory, name) for name in directories + names):
            status = os.lstat(path)
            found[path] = [status.st_mode, status.st_uid, status.st_gid, status.st_mtime_ns]
            if stat.S_ISLNK(status.st_mode):
                found[path].append(os.readlink(path))
                continue
            found[path].append({name: os.getxattr(path, name) for name in os.listxattr(path)})
            if stat.S_ISREG(status.st_mode):
                found[path] += status.st_size, status.st_nlink, content(path)
    return found
"""


def test_odd_files(box, through_disk, tmp_path):
    execute(box, ODD_FILES)
    expected = value(box, "survey()")
    for fork in through_disk(box.checkpoint()):
        assert value(fork, "survey()") == expected
        assert value(fork, "os.stat('sparse').st_blocks") < 1000
        assert output(fork, "printf + >> one; cat two src/three") == "content+content+"
    assert (tmp_path / "archive").stat().st_size < 64 << 20


def test_owners(box, through_disk):
    output(
        box, "mkdir theirs; touch theirs/file; ln -s file theirs/link; chown -hR 123:456 theirs; chmod 4750 theirs/file"
    )
    for fork in through_disk(box.checkpoint()):
        assert output(fork, "stat -c '%u:%g %a' theirs theirs/*") == "123:456 755\n123:456 4750\n123:456 777\n"


def test_deleted_files_stay_deleted_once_their_layers_are_collected(new_box, own_store, workspace):
    box = new_box(workspace, store=own_store)
    steps = [
        "mkdir -p tree/deep kept; echo old > tree/deep/file; touch doomed kept/doomed turned",
        "rm -r README doomed kept/doomed tree turned",
        "mkdir tree turned; touch tree/new; mv src moved",
        *(f"echo {n} > count" for n in range(12)),
    ]
    for step in steps:
        output(box, step)
        box.checkpoint().persist()
    expected = [".", "./count", "./kept", "./moved", "./moved/answer.py", "./tree", "./tree/new", "./turned"]
    *ancestors, leaf = own_store.checkpoints()
    for checkpoint in ancestors:
        checkpoint.release()
    leaf.evict()
    own_store.gc()
    box.rollback(leaf)
    assert sorted(output(box, "find").split()) == expected
    own_store.close()

    with deltabox.Store(own_store.path) as store:
        store.gc()
        assert sorted(output(store.get(leaf.id).fork()[0], "find").split()) == expected
