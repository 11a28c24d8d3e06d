"""The CRIU engine: what it keeps beyond the fork engine, and how the two take turns."""

import contextlib
import os
import shutil
from pathlib import Path

import pytest

import deltabox
from support import descendants, execute, output, require_criu, value, wait_until

NAMESPACE = "held = open('/proc/self/ns/uts')"

ONLY_CRIU_KEEPS = {
    "a lease": """
        import fcntl, os
        leased = os.open("leased", os.O_CREAT)
        fcntl.fcntl(leased, fcntl.F_SETLEASE, fcntl.F_RDLCK)

        def check():
            assert fcntl.fcntl(leased, fcntl.F_GETLEASE) == fcntl.F_RDLCK
    """,
    "a namespace": """
        import os
        names = ["uts", "net", "ipc", "pid", "mnt", "user"]
        spaces = [os.open(f"/proc/self/ns/{name}", os.O_RDONLY) for name in names]

        def check():
            assert [os.fstat(fd).st_ino for fd in spaces] == [os.stat(f"/proc/self/ns/{name}").st_ino for name in names]
    """,
}


@pytest.fixture
def criu():
    require_criu()


def uses_criu(box):
    """Whether a checkpoint makes a dump, which a spare cannot share as it does a template."""
    execute(box, "big = b'x' * (32 << 20)")
    pid = value(box, "import os; os.getpid()")
    (fork,) = box.fork(1)
    with fork:
        return int(output(fork, f"grep Private_Dirty /proc/{pid}/smaps_rollup").split()[1]) > 32 << 10


@pytest.mark.usefixtures("criu")
@pytest.mark.parametrize("state", ONLY_CRIU_KEEPS)
def test_auto_takes_over_what_the_fork_engine_refuses(new_box, state):
    strict, box = new_box(engine="fork"), new_box()
    for each in (strict, box):
        execute(each, ONLY_CRIU_KEEPS[state])
    with pytest.raises(deltabox.UnsupportedState, match=state):
        strict.checkpoint()
    checkpoint = box.checkpoint()
    execute(box, "check()")
    box.rollback(checkpoint)
    (fork,) = box.fork(1)
    with fork:
        execute(fork, "check()")
    execute(box, "check()")


@pytest.mark.usefixtures("criu")
def test_the_engines_take_turns(box):
    execute(box, "import os; n = 0; os.makedirs('old/dir')")
    box.shell("word=kept")
    cat = box.start("cat; exit 7")
    saved = []
    for step in ("pass", NAMESPACE, "held.close()", NAMESPACE):
        execute(box, step)
        box.files.write("n", execute(box, "n += 1; n").text)
        saved.append(box.checkpoint())
    for index in (1, 0, 3, 2):
        box.rollback(saved[index])
        assert (value(box, "n"), box.files.read("n")) == (index + 1, str(index + 1))
        assert box.shell("echo $word").stdout == "kept\n"
        execute(box, "os.rename('old', 'new')")  # only the helper can rename a directory of a lower layer
        cat.send("echo\n")
        assert cat.read(30) == "echo\n"
        cat.kill()
        assert cat.wait(30) != 0


@pytest.mark.usefixtures("criu")
def test_a_restored_process_is_confined_as_before(new_box):
    box = new_box(engine="criu")
    look = """(
[line for line in open("/proc/self/status") if line.startswith(("Cap", "Seccomp", "NoNewPrivs"))],
os.readlink("/proc/self/ns/user"), os.listdir("/proc/self/fd"))"""
    before, processes = value(box, f"import os; {look}"), box.processes()
    box.rollback(box.checkpoint())
    assert (value(box, look), box.processes()) == (before, processes)
    execute(box, "import ctypes, errno; libc = ctypes.CDLL(None, use_errno=True)")
    assert value(box, "libc.syscall(323, 1), errno.errorcode[ctypes.get_errno()]") == (-1, "ENOSYS")  # userfaultfd


@pytest.mark.usefixtures("criu")
def test_the_engine_passes_to_forks_and_checkpoints(new_box):
    box, other = new_box(engine="criu"), new_box()
    assert not uses_criu(other)
    checkpoint = box.checkpoint()
    (fork,) = checkpoint.fork(1)
    with fork:
        assert uses_criu(fork)
    other.rollback(checkpoint)
    assert uses_criu(other)


@pytest.mark.usefixtures("criu")
@pytest.mark.parametrize("first", ["fork", "criu"])
def test_a_replaced_program_runs_on(box, first):
    output(box, "cp /usr/bin/cat program")
    cat = box.start("exec ./program")
    cat.send("one\n")
    assert cat.read(30) == "one\n"
    execute(box, NAMESPACE if first == "criu" else "pass")
    box.checkpoint()
    output(box, "rm program; cp /usr/bin/false program")
    for step in (NAMESPACE, "held.close()", NAMESPACE, "pass"):
        execute(box, step)
        box.rollback(box.checkpoint())
        cat.send("two\n")
        assert cat.read(30) == "two\n"
    output(box, f"cmp /proc/{cat.pid}/exe /usr/bin/cat")


@pytest.mark.usefixtures("criu")
def test_a_dump_that_does_not_restore_disturbs_nothing(new_box):
    box = new_box(engine="criu")
    execute(
        box,
        """
        import ctypes, fcntl, os, signal, socket, subprocess, threading
        stopped = subprocess.Popen(["sleep", "1000"])
        stopped.send_signal(signal.SIGSTOP)
        os.waitpid(stopped.pid, os.WUNTRACED)
        slept = []
        threading.Thread(target=lambda: slept.append(ctypes.CDLL(None).sleep(1000))).start()
        locked = open("locked", "w")
        fcntl.lockf(locked, fcntl.LOCK_EX)
        os.unlink("locked")
        one, other = socket.socketpair()
        # CRIU sees the mapping, and not the descriptor in flight.
        memory = os.memfd_create("parted")
        os.write(memory, b"data")
        ctypes.CDLL(None).mmap(None, 4, 1, 1, memory, 0)
        socket.send_fds(one, [b"x"], [memory])
        os.close(memory)
        """,
    )
    with pytest.raises(deltabox.UnsupportedState, match="has shared memory, and CRIU does not keep"):
        box.checkpoint()
    execute(box, "(memory,) = socket.recv_fds(other, 1, 1)[1]")
    for _ in range(2):
        assert value(box, "slept, os.pread(memory, 4, 0)") == ([], b"data")
        assert "POSIX" in value(box, "open(f'/proc/self/fdinfo/{locked.fileno()}').read()")
        assert "T (stopped)" in value(box, "open(f'/proc/{stopped.pid}/status').read()")
        box.rollback(box.checkpoint())


@pytest.mark.usefixtures("criu")
def test_dumps_are_evicted_persisted_and_saved(own_store, run_host, tmp_path):
    with deltabox.Sandbox(store=own_store) as box:
        execute(box, ONLY_CRIU_KEEPS["a namespace"])
        box.shell("word=kept")
        checkpoint = box.checkpoint("dumped")
        checkpoint.evict()
        box.rollback(checkpoint)
        execute(box, "check()")
    checkpoint.persist()
    checkpoint.save(tmp_path / "archive")
    use = """
        try:
            (box,) = {}.fork(1)
            print(box.run_code("check()").ok, box.shell("echo $word").stdout, end="")
        except deltabox.DeltaBoxError as error:
            print(error.code, error)
    """
    get, load = (
        f"deltabox.Store({str(own_store.path)!r}).get('dumped')",
        f"deltabox.load({str(tmp_path / 'archive')!r})",
    )
    assert run_host(use.format(get)) == "True kept\n"
    assert run_host(use.format(get), env={"DELTABOX_CRIU": "/missing"}).startswith("host_unsupported")
    assert "DELTABOX_TRUST_CRIU_ARCHIVES" in run_host(use.format(load))
    assert run_host(use.format(load), env={"DELTABOX_TRUST_CRIU_ARCHIVES": "1"}) == "True kept\n"


@pytest.mark.parametrize(
    ("program", "reason"),
    [("", "no criu is on the PATH"), ("/missing", "DELTABOX_CRIU"), ("false", "CRIU failed to dump")],
)
def test_without_a_working_criu(run_host, tmp_path, program, reason):
    source = """
        try:
            deltabox.Sandbox(engine="criu")
        except deltabox.HostUnsupported as error:
            print(error)
        box = deltabox.Sandbox()
        box.run_code("held = open('/proc/self/ns/uts')")
        try:
            box.checkpoint()
        except deltabox.UnsupportedState as error:
            print(error)
    """
    env = {"DELTABOX_CRIU": shutil.which(program) or program, "PATH": str(tmp_path)}
    unsupported, refusal = run_host(source, env=env).splitlines()
    assert (reason if os.geteuid() == 0 else "CRIU needs root") in unsupported
    assert refusal.endswith("a namespace")


@pytest.mark.usefixtures("criu")
@pytest.mark.skipif(not os.path.exists("/dev/userfaultfd"), reason="this kernel has no /dev/userfaultfd")
def test_pages_that_arrive_lazily_are_right(tmp_path):
    with deltabox.Store(tmp_path / "store", spares=False) as store, deltabox.Sandbox(store=store, engine="criu") as box:
        box.shell("word=kept")
        execute(
            box,
            """
            import mmap, os, zlib
            moved, dropped = (mmap.mmap(-1, 32 << 20, mmap.MAP_PRIVATE) for _ in range(2))
            moved[:] = dropped[:] = os.urandom(1 << 20) * 32
            total = zlib.crc32(moved)

            def check():
                moved.resize(48 << 20)
                dropped.madvise(mmap.MADV_DONTNEED)
                child = os.fork()
                right = zlib.crc32(moved[: 32 << 20]) == total and dropped[:] == bytes(32 << 20)
                if child == 0:
                    os._exit(not right)
                assert right and os.waitpid(child, 0)[1] == 0
            """,
        )
        checkpoint = box.checkpoint()

        def pager_runs():
            box.rollback(checkpoint)
            with contextlib.suppress(OSError):
                return any(
                    b"lazy-pages" in Path(f"/proc/{pid}/cmdline").read_bytes() for pid, _ in descendants(os.getpid())
                )

        wait_until(pager_runs)
        for then in (lambda: None, box.checkpoint, lambda: None):
            box.rollback(checkpoint)
            then()
            execute(box, "check()")
            assert box.shell("echo $word").stdout == "kept\n"
