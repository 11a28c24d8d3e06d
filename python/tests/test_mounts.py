"""`mounts=`: host paths that a sandbox can read, and that no checkpoint holds."""

import os
import re
import select
import shutil
import socket

import pytest

import deltabox
import skips
from images import Built, Entry, small_root
from support import execute, in_own_namespaces, output, require_criu, tree, value

HOLD = """
import mmap, os
text = open('/data/text', 'rb', buffering=0); text.read(2)
weights = open('/data/weights', 'rb')
shared = mmap.mmap(weights.fileno(), 0, access=mmap.ACCESS_READ)
with open('/model.bin', 'rb') as file:
    private = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
private[0] = 7
os.chdir('/data/sub')

def state():
    files = [os.stat(name) for name in ('.', '/data/text', '/model.bin', text.fileno())]
    mapped = sorted(line.split()[-1] for line in open('/proc/self/maps') if 'weights' in line or 'model' in line)
    return (
        os.getcwd(), os.listdir(), text.tell(), shared[-9:], private[:2], private[-9:], mapped,
        [(file.st_dev, file.st_ino) for file in files],
    )
"""

REACH = """
import ctypes, errno, os, socket, struct
os.mkdir('/tmp/own')
own = socket.socket(socket.AF_UNIX), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
own[0].bind('/tmp/own/stream'); own[0].listen(); own[1].bind('/tmp/own/datagrams')
os.mkfifo('/tmp/own/fifo'); reader = os.open('/tmp/own/fifo', os.O_RDWR)

def sendmmsg(sender, path):
    address = ctypes.create_string_buffer(struct.pack('H', socket.AF_UNIX) + path.encode())
    header = struct.pack('PI52x', ctypes.addressof(address), len(address) - 1)
    if ctypes.CDLL(None, use_errno=True).sendmmsg(sender.fileno(), ctypes.create_string_buffer(header), 1, 0) < 0:
        raise OSError(ctypes.get_errno(), 'sendmmsg')

def outcome(attempt):
    try:
        attempt()
    except OSError as error:
        return errno.errorcode[error.errno]
    return 'reached'

def reach(folder):
    sender = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    os.symlink(f'{folder}/stream', link := f'/tmp/link-{len(folder)}')
    return [outcome(attempt) for attempt in (
        lambda: socket.socket(socket.AF_UNIX).connect(f'{folder}/stream'),
        lambda: socket.socket(socket.AF_UNIX).connect(link),
        lambda: sender.sendto(b'x', f'{folder}/datagrams'),
        lambda: sender.sendmsg([b'x'], [], 0, f'{folder}/datagrams'),
        lambda: sendmmsg(sender, f'{folder}/datagrams'),
        lambda: os.open(f'{folder}/fifo', os.O_WRONLY),
        lambda: os.open('fifo', os.O_RDWR, dir_fd=os.open(folder, os.O_RDONLY)),
    )]
"""

WRITE = """
import ctypes, errno, mmap, os
fd, directory = os.open('/data/text', os.O_RDONLY), os.open('/data', os.O_RDONLY)
attempts = {
    'write': lambda: open('/data/text', 'a'),
    'create': lambda: open('/data/sub/new', 'w'),
    'the mounted file': lambda: open('/model.bin', 'w'),
    'truncate': lambda: os.truncate('/data/text', 0),
    'chmod': lambda: os.chmod('/data/text', 0o777),
    'fchmod': lambda: os.fchmod(fd, 0o777),
    'chown': lambda: os.chown('/data/text', 0, 0),
    'utime': lambda: os.utime(fd, (0, 0)),
    'xattr': lambda: os.setxattr(fd, 'user.x', b'y'),
    'rename': lambda: os.rename('/data/text', '/data/other'),
    'rename a directory': lambda: os.rename('/data/sub', '/data/other'),
    'rename the mount': lambda: os.rename('/data', '/other'),
    'link out': lambda: os.link('/data/text', '/tmp/link'),
    'remove': lambda: os.remove('/data/text'),
    'mmap': lambda: mmap.mmap(fd, 0),
    'reopen': lambda: open(f'/proc/self/fd/{fd}', 'w'),
    'create by descriptor': lambda: open(f'/proc/self/fd/{directory}/new', 'w'),
}

def allowed():
    names = []
    for name, attempt in attempts.items():
        try:
            attempt()
            names.append(name)
        except OSError:
            pass
    return names
"""


@pytest.fixture
def data(tmp_path):
    root = tmp_path / "data"
    (root / "sub").mkdir(parents=True)
    (root / "sub" / "inner").write_text("inner\n")
    (root / "text").write_text("0123456789")
    (root / "weights").write_bytes(b"weights")
    (tmp_path / "model").write_bytes(b"a model")
    return root


@pytest.fixture
def mounts(data):
    return {"/data": data, "/model.bin": data.with_name("model")}


def test_it_shows_the_host_as_it_is_now(new_box, data, mounts):
    box = new_box(mounts=mounts)
    assert output(box, "cat /data/sub/inner /model.bin; test ! -e /data/late") == "inner\na model"
    checkpoint = box.checkpoint()
    (data / "late").write_text("late")
    assert box.files.read("/data/late") == "late"
    box.rollback(checkpoint)
    assert output(box, "cat /data/late") == "late"
    for processes in (True, False):
        with checkpoint.fork(processes=processes)[0] as fork:
            assert output(fork, "cat /data/late /model.bin") == "latea model"


def test_nothing_writes_through_it(new_box, data, mounts, workspace):
    before = tree(data), (data / "text").stat().st_ctime_ns
    box = new_box(mounts=mounts)
    execute(box, WRITE)
    assert value(box, "allowed()") == []
    box.rollback(box.checkpoint())
    assert value(box, "allowed()") == []
    for attempt in (
        lambda: box.files.write("/data/text", "changed"),
        lambda: box.files.write("/data/new/file", "new"),
        lambda: box.files.write("/model.bin", "changed"),
        lambda: box.files.remove("/data/text"),
        lambda: box.files.remove("/data"),
        lambda: box.files.remove("/model.bin"),
        lambda: box.files.mkdir("/data/new"),
        lambda: box.files.rename("/data/text", "/data/other"),
        lambda: box.files.rename("/data", "/other"),
        lambda: box.files.rename("/etc/hosts", "/model.bin"),
        lambda: box.files.upload(workspace, "/data"),
        lambda: box.files.upload(workspace / "README", "/model.bin"),
    ):
        with pytest.raises(OSError, match="(?i)read-only|busy"):
            attempt()
    assert (tree(data), (data / "text").stat().st_ctime_ns) == before
    assert output(box, "cat /model.bin") == "a model"


def test_links_sockets_and_fifos_do_not_lead_to_the_host(new_box, data, tmp_path, monkeypatch):
    (tmp_path / "secret").write_text("secret")
    (data / "absolute").symlink_to(tmp_path / "secret")
    (data / "relative").symlink_to("../secret")
    os.mkfifo(data / "sub" / "fifo")
    monkeypatch.chdir(data)  # a socket's path must be short
    with socket.socket(socket.AF_UNIX) as server, open(os.open("sub/fifo", os.O_RDWR), "rb"):
        server.bind("socket")
        server.listen()
        box = new_box(mounts={"/data": data})
        box.rollback(box.checkpoint())
        assert not box.run_code("import socket; socket.socket(socket.AF_UNIX).connect('/data/socket')").ok
        assert not box.run("echo > /data/sub/fifo").ok
    for name in ("/data/absolute", "/data/relative", "/data/../secret"):
        assert not box.run(f"cat {name}").ok
        with pytest.raises(FileNotFoundError):
            box.files.read(name)


def test_sockets_and_fifos_that_come_later_do_not_lead_to_the_host(new_box, data, monkeypatch):
    box = new_box(mounts={"/data": data})
    execute(box, REACH)
    checkpoint = box.checkpoint()
    monkeypatch.chdir(data)
    os.mkfifo("fifo")
    with (
        socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK) as stream,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as datagrams,
        open(os.open("fifo", os.O_RDWR | os.O_NONBLOCK), "rb", buffering=0) as fifo,
    ):
        stream.bind("stream")
        stream.listen()
        datagrams.bind("datagrams")
        for name in ("stream", "datagrams", "fifo"):
            os.chmod(name, 0o777)
        box.rollback(checkpoint)
        for each in (box, checkpoint.fork()[0]):
            assert value(each, "reach('/data')") == ["ECONNREFUSED"] * 5 + ["EROFS"] * 2
            assert value(each, "reach('/tmp/own')") == ["reached"] * 7
            assert "Read-only" in each.run("echo > /data/fifo").stderr
            with pytest.raises(OSError, match="fifo"):
                each.files.write("/data/fifo", "text")
        assert select.select([stream, datagrams, fifo], [], [], 0)[0] == []


def test_a_store_inside_it_is_hidden(own_store, data, tmp_path):
    with deltabox.Sandbox(mounts={"/host": tmp_path}, store=own_store) as box, box.fork()[0] as fork:
        assert output(fork, "ls -A /host/own-store; cat /host/data/text") == "0123456789"
    with pytest.raises(ValueError, match="part of the store"):
        deltabox.Sandbox(mounts={"/store": own_store.path}, store=own_store)


def test_the_mounts_under_it_are_read_only_too(run_host, data):
    source = f"""
        box = deltabox.Sandbox(mounts={{"/data": {str(data)!r}}})
        assert box.run_code("held = open('/data/sub/below')").ok
        box.rollback(box.checkpoint())
        print(box.run_code("held.read()").text, box.run("touch /data/sub/new").stderr)
    """
    before = in_own_namespaces(f"mount -t tmpfs none {data}/sub && printf below > {data}/sub/below")
    assert re.match(r"'below' touch: .* Read-only file system", run_host(source, before=before))


@pytest.mark.parametrize("engine", ["fork", "criu"])
def test_processes_keep_its_files(new_box, mounts, engine):
    if engine == "criu":
        require_criu()
    box = new_box(mounts=mounts, engine=engine)
    execute(box, HOLD)
    state = value(box, "state()")
    for size in (0, 10, 4 << 20, 10):  # a large change moves the sandbox to new mounts
        box.files.write("/tmp/change", bytes(size))
        checkpoint = box.checkpoint()
        assert value(box, "state()") == state
    execute(box, "text.read(); private[0] = 8; os.chdir('/')")
    box.rollback(checkpoint)
    assert value(box, "state()") == state
    checkpoint.evict()
    with checkpoint.fork()[0] as fork:
        fork.rollback(fork.checkpoint())
        assert value(fork, "state()") == state


def test_no_checkpoint_holds_its_data_and_an_archive_opens_nothing(own_store, other_store, data, mounts, tmp_path):
    marker = os.urandom(32 << 20)
    for path in (data / "weights", mounts["/model.bin"]):
        path.write_bytes(marker)
    box = deltabox.Sandbox(mounts=mounts, store=own_store)
    execute(box, HOLD)
    state, checkpoint = value(box, "state()"), box.checkpoint()
    checkpoint.save(tmp_path / "archive")
    assert (tmp_path / "archive").stat().st_size < len(marker) and own_store.usage().bytes < len(marker)

    loaded = other_store.load(tmp_path / "archive")
    with pytest.raises(deltabox.HostUnsupported, match=f"archive.*{data}"):
        loaded.fork()
    with pytest.raises(ValueError, match=f"{data} mounted on /data"):
        deltabox.Sandbox(store=other_store).rollback(loaded)
    [files_alone] = loaded.fork(processes=False)
    files_alone.rollback(files_alone.checkpoint())
    assert output(files_alone, "ls /data; ! cat /model.bin && ! touch /data/new") == ""
    granted = deltabox.Sandbox(mounts=mounts, store=other_store)
    granted.rollback(loaded)
    assert value(granted.fork()[0], "state()") == state


def test_a_persisted_checkpoint_keeps_them_unless_it_was_loaded(run_host, own_store, other_store, mounts, tmp_path):
    checkpoint = deltabox.Sandbox(mounts=mounts, store=own_store).checkpoint("kept")
    checkpoint.persist()
    checkpoint.save(tmp_path / "archive")
    other_store.load(tmp_path / "archive").persist()
    source = f"""
        for path in {str(own_store.path)!r}, {str(other_store.path)!r}:
            try:
                print(deltabox.Store(path).get("kept").fork()[0].files.read("/data/text"))
            except deltabox.HostUnsupported:
                print("refused")
    """
    assert run_host(source).split() == ["0123456789", "refused"]


def test_a_sandbox_neither_gains_nor_loses_one_at_a_rollback(new_box, data, workspace):
    box, plain = new_box(mounts={"/data": data}), new_box()
    elsewhere, same = new_box(mounts={"/data": workspace}), new_box(mounts={"/data/": data})
    checkpoint = box.checkpoint()
    box.store.settle()  # so that it has a spare
    for sandbox, target in ((plain, checkpoint), (elsewhere, checkpoint), (box, plain.checkpoint())):
        with pytest.raises(ValueError, match="on /data"):
            sandbox.rollback(target)
    same.rollback(checkpoint)
    elsewhere.rollback(checkpoint, processes=False)
    assert output(same, "cat /data/text") == "0123456789" and output(elsewhere, "cat /data/README") == "hello\n"


def test_when_the_host_changes_what_processes_hold(own_store, data, mounts):
    box = deltabox.Sandbox(mounts=mounts, store=deltabox.Store(own_store.path, spares=False))
    execute(box, HOLD)
    checkpoint = box.checkpoint()
    with (data / "text").open("a") as text:
        text.write(" and more")
    (data / "weights").unlink()
    (data / "weights").write_text("others")
    for _ in ("warm", "cold"):
        box.rollback(checkpoint)
        assert value(box, "text.read(), shared[:]") == (b"23456789 and more", b"weights")
        checkpoint.evict()
    mounts["/model.bin"].write_text("written over")
    with pytest.raises(deltabox.HostUnsupported, match="/model.bin"):
        checkpoint.fork()


def test_when_the_host_path_has_gone(new_box, data):
    box = new_box(mounts={"/data": data})
    output(box, "echo kept > file")
    checkpoint = box.checkpoint()
    box.store.settle()
    shutil.rmtree(data)
    with pytest.raises(deltabox.HostUnsupported, match=f"{data} can no longer be mounted on /data"):
        box.rollback(checkpoint)
    assert box.diff().added == ["file"]
    with checkpoint.fork(processes=False)[0] as fork:
        assert output(fork, "cat file; ls /data") == "kept\n"
    data.mkdir()
    (data / "anew").touch()
    box.rollback(checkpoint)
    assert output(box, "ls /data") == "anew\n"


def test_a_checkpoint_after_the_host_has_replaced_what_is_open(new_box, data, mounts):
    box = new_box(mounts=mounts)
    execute(box, "files = open('/model.bin'), open('/data/text')")
    for path in (mounts["/model.bin"], data / "text"):
        path.unlink()
        path.write_text("new")
    box.files.write("/tmp/change", bytes(4 << 20))
    box.rollback(box.checkpoint())
    assert value(box, "[file.read() for file in files]") == ["a model", "0123456789"]
    assert output(box, "cat /model.bin /data/text") == "newnew"


def test_one_inside_the_workspace_is_not_in_the_diff(new_box, workspace, data):
    inside = {"/workspace/src": data, "/workspace/deep/er/file": data / "text", "/workspace/README": data / "text"}
    box = new_box(workspace, mounts=inside)
    assert output(box, "cat src/text README; echo > deep/new") == "0123456789" * 2
    with pytest.raises(OSError, match="busy"):
        box.files.remove("deep")
    assert not box.run_code("import os; os.rename('deep', 'moved')").ok
    assert box.diff().added == box.checkpoint().diff().added == ["deep/new"]


def test_among_the_hosts_directories_and_on_an_image(new_box, data, tmp_path):
    box = new_box(mounts={"/usr/share/of/the/test": data, "/etc/hosts": data / "text", "/var/run/data": data})
    box.rollback(box.checkpoint())
    assert output(box, "cat /usr/share/of/the/test/text /etc/hosts /run/data/text") == "0123456789" * 3
    image = Built(small_root("/bin/sh", "/bin/cat"), {"data": Entry(symlink="/srv/data")}).oci_archive(
        tmp_path / "image.tar"
    )
    with new_box(image=image, mounts={"/data": data, "/opt/file": data / "text"}).fork()[0] as fork:
        assert output(fork, "cat /srv/data/text /opt/file") == "0123456789" * 2


def test_a_program_in_it_runs_on(new_box, data):
    shutil.copy(shutil.which("cat"), data / "cat")
    box = new_box(mounts={"/tools": data})
    process = box.start("exec /tools/cat")
    process.send("one\n")
    assert process.read(10) == "one\n"
    checkpoint = box.checkpoint()
    checkpoint.evict()
    box.rollback(checkpoint)
    process.send("two\n")
    assert process.read(10) == "two\n"


@pytest.mark.parametrize(
    ("point", "source", "error", "cause"),
    [
        ("/data", "absent", FileNotFoundError, "absent"),
        ("/data", "/proc/sys", ValueError, "/proc/sys cannot be mounted"),
        ("/data", "/", ValueError, "kernel's"),
        ("/data", os.devnull, ValueError, "neither a directory nor a regular file"),
        ("data", ".", ValueError, '"data" is not an absolute path'),
        ("/", ".", ValueError, "on /: .*root"),
        ("/proc/data", ".", ValueError, "/proc/data: .*kernel's"),
        ("/usr", ".", ValueError, "would hide /usr"),
        ("/usr/bin", ".", ValueError, "host's programs"),
        ("/workspace", ".", ValueError, "would hide the workdir"),
        ("/etc/passwd", ".", ValueError, "/etc/passwd is a file"),
        ("/tmp", "text", ValueError, "/tmp is a directory"),
        ("/workspace/README/x", ".", ValueError, "README is a file"),
        ("/workspace/link/x", ".", ValueError, "link is a symbolic link"),
        ("/first/sub", ".", ValueError, "overlaps the mount on /first"),
        ("/first/", ".", ValueError, "given twice"),
        (1, ".", TypeError, "mounts"),
    ],
)
def test_a_bad_mount_is_refused(new_box, workspace, data, point, source, error, cause):
    (workspace / "link").symlink_to(data)
    with pytest.raises(error, match=cause):
        new_box(workspace, mounts={"/first": data, point: data / source})
    assert not (data / "x").exists()


@pytest.mark.skipif(os.getuid() == 0, reason=skips.by_design("root can read anything"))
def test_an_unreadable_host_path_is_refused(new_box, data):
    (data / "text").chmod(0)
    with pytest.raises(PermissionError, match=f"{data}/text"):
        new_box(mounts={"/text": data / "text"})
