"""Kernel objects keep their contents and their sharing, and forks share none of them."""

import time

import pytest
from harness import FIXTURES, check_and_damage, conform, execute, install, refused, set_up

from support import PATIENCE

KINDS = [
    "deleted_files",
    "directories",
    "epolls",
    "eventfds",
    "fifos",
    "inotify_events",
    "inotify_watches",
    "locks",
    "memfds",
    "nameless_mappings",
    "namespace_files",
    "pidfds",
    "pipes",
    "posix_semaphores",
    "proc_files",
    "shared_files",
    "shared_memory",
    "signal_driven",
    "signalfds",
    "system_v",
    "timerfds",
]


@pytest.mark.parametrize("kind", KINDS)
def test_kept(box, kind):
    conform(box, kind)


@pytest.mark.parametrize("kind", KINDS)
def test_undisturbed_by_a_refused_checkpoint(box, kind):
    set_up(box, kind)
    refused(box, "import kit; kit.call('mq_open', b'/late', os.O_CREAT, 0o600, None)", "POSIX message queue")
    check_and_damage(box)


@pytest.mark.parametrize(
    ("source", "named"),
    [
        ("kit.call('mq_open', b'/jobs', os.O_CREAT, 0o600, None)", "POSIX message queue"),
        ("os.close(kit.call('mq_open', b'/jobs', os.O_CREAT, 0o600, None))", "POSIX message queue /jobs"),
        ("fcntl.fcntl(os.open('/tmp', os.O_RDONLY), fcntl.F_NOTIFY, fcntl.DN_RENAME)", "/tmp, .*F_NOTIFY"),
        ("fcntl.fcntl(os.open('/tmp/f', os.O_CREAT), fcntl.F_SETLEASE, fcntl.F_RDLCK)", "/tmp/f, with a lease"),
        ("fcntl.flock(os.open('/dev/null', os.O_RDONLY), fcntl.LOCK_EX)", "/dev/null, with an exclusive lock"),
        ("os.open('/proc/self/ns/uts', os.O_RDONLY)", "uts:"),
        ("os.open('/proc/self/fdinfo/1', os.O_RDONLY)", "fdinfo/1"),
        (
            "at = kit.call('shmat', kit.call('shmget', 0, 8192, 0o600), None, 0, returns=ctypes.c_long)\n"
            "kit.call('munmap', ctypes.c_void_p(at), 4096)",
            "part of System V shared memory",
        ),
    ],
)
def test_refused_by_name(box, source, named):
    refused(box, f"import ctypes, fcntl, kit, mmap\n{source}", named)
    assert box.run("echo alive").stdout == "alive\n"


def test_relative_timer_stands_still_in_a_checkpoint(box):
    install(box, "timerfds")
    execute(box, "import time, timerfds; fd = timerfds.timer(1000); armed = time.monotonic()")
    start = box.checkpoint()
    taken = float(execute(box, "time.monotonic() - armed"))
    box.rollback(start)  # after which a spare is made
    time.sleep(1)
    before = time.monotonic()
    box.rollback(start)
    left = float(execute(box, "timerfds.left(fd)[0]"))
    assert 1000 - left <= taken + time.monotonic() - before + 0.05


def test_inotify_overflow_is_still_reported(box):
    install(box)
    execute(
        box,
        """
import kit
inotify = kit.Inotify()
fd = os.open('/tmp/busy', os.O_RDWR | os.O_CREAT)
inotify.watch('/tmp/busy')
for _ in range(int(open('/proc/sys/fs/inotify/max_queued_events').read())):
    os.pwrite(fd, b'x', 0), os.pread(fd, 1, 0)
os.read(inotify.fd, 16 * (kit.unread(inotify.fd) // 16 - 3))
""",
    )
    masks = "sorted(event[1] for event in inotify.events())"
    start = box.checkpoint()
    assert execute(box, masks) == "[1, 2, 16384]"
    box.rollback(start)
    assert execute(box, masks) == "[1, 2, 16384]"


def test_unnamed_temporary_file_can_still_be_linked(box):
    install(box)
    if box.run_code("fd = os.open('/tmp', os.O_TMPFILE | os.O_RDWR); os.write(fd, b'one')").error:
        pytest.skip("overlayfs has O_TMPFILE from Linux 6.10")
    box.rollback(box.checkpoint())
    execute(box, "os.link(f'/proc/self/fd/{fd}', 'named', dst_dir_fd=os.open('/tmp', os.O_PATH))")
    box.rollback(box.checkpoint())
    execute(box, "os.write(fd, b'two')")
    assert box.files.read("/tmp/named") == "onetwo"


@pytest.mark.parametrize(
    "command",
    [
        "rm -rv big | (read first; touch /tmp/begun; until [ -e /tmp/go ]; do sleep 0.01; done; cat) | wc -l; ls big",
        "ls -f big | (read first; touch /tmp/begun; until [ -e /tmp/go ]; do sleep 0.01; done; cat) | sort -u | wc -l",
        "find big | (read first; touch /tmp/begun; until [ -e /tmp/go ]; do sleep 0.01; done; cat) | sort -u | wc -l",
    ],
    ids=["rm", "ls", "find"],
)
def test_program_in_the_middle_of_a_tree(box, command):
    execute(box, "import os; os.mkdir('big'); [os.mkfifo(f'big/{n:0200}') for n in range(1200)]; None")
    box.checkpoint()
    process = box.start(f"({command}) > /tmp/count 2> /dev/null; true")
    assert box.run("until [ -e /tmp/begun ]; do sleep 0.01; done", timeout=PATIENCE).ok
    middle = box.checkpoint()
    for _ in range(2):
        box.files.write("/tmp/go", "")
        process.wait(30)
        assert box.files.read("/tmp/count") == ("1201\n" if command.startswith("ls") else "1200\n")
        box.rollback(middle)


def spread_over_layers(box):
    """Makes a directory, too long for one getdents, whose entries lie in several layers."""
    install(box)
    execute(box, "import kit; os.mkdir('big'); names = [f'{n:0200}' for n in range(600)]")
    for part in range(3):
        execute(box, f"for name in names[{part}::3]: kit.write('big/' + name)")
        box.checkpoint()
    execute(box, "entries = os.scandir('big'); seen = [next(entries).name for _ in range(250)]")


EACH_ONCE = "kit.equal(sorted(seen + [entry.name for entry in entries]), names)"


def test_listing_outlasts_the_merging_of_layers(box):
    spread_over_layers(box)
    start = box.checkpoint()
    for turn in range(40):
        box.files.write(f"/tmp/{turn}", "x" * 200_000)
        box.checkpoint()
    execute(box, EACH_ONCE)
    box.rollback(start)
    execute(box, EACH_ONCE)


def test_listing_whose_order_has_changed(box):
    spread_over_layers(box)
    # A changed file moves to the top layer, and so before entries that have been given.
    execute(box, "for name in set(names) - set(seen): kit.write('big/' + name)")
    changed = box.checkpoint()
    execute(box, EACH_ONCE)
    box.rollback(changed)
    execute(box, EACH_ONCE)


def test_renamed_directory_keeps_what_is_on_it(box):
    spread_over_layers(box)
    execute(
        box,
        """
import errno, fcntl
os.mkdir('big/inner'); names.append('inner'); seen.append('inner')
inotify, locked = kit.Inotify(), os.open('big/inner', os.O_RDONLY)
fcntl.flock(locked, fcntl.LOCK_EX)
top, inner = inotify.watch('.'), inotify.watch('big/inner')
""",
    )
    box.checkpoint()
    execute(
        box,
        """
os.mkfifo('big/inner/before')
os.rename('big', 'moved')
os.mkfifo('moved/inner/after')
kit.equal(
    [(watch, mask & 0xFFF, name) for watch, mask, name, _ in inotify.events()],
    [
        (inner, inotify.CREATE, 'before'),
        (top, inotify.MOVED_FROM, 'big'),
        (top, inotify.MOVED_TO, 'moved'),
        (inner, inotify.CREATE, 'after'),
    ],
)
with kit.fails(errno.EAGAIN):
    fcntl.flock(os.open('moved/inner', os.O_RDONLY), fcntl.LOCK_SH | fcntl.LOCK_NB)
kit.equal(sorted({*seen, *(entry.name for entry in entries)}), names)
""",
    )


PLAIN, TIED = ["shared_files"], ["fifos", "deleted_files", "signal_driven", "inotify_events", "locks"]


@pytest.mark.parametrize(
    ("point", "kinds"),
    [("objects-capture", TIED), ("files-seal", TIED), ("objects-follow", PLAIN), ("files-switch", PLAIN)],
)
def test_undisturbed_by_a_checkpoint_that_fails(run_host, workspace, tmp_path, point, kinds):
    """At the last of these points the processes have moved to the new mounts, and must move back."""
    (tmp_path / "points").mkdir()
    source = f"""
        sys.path[:0] = {[str(FIXTURES.parent), str(FIXTURES.parents[1])]!r}
        import pathlib, harness, pytest
        kinds = {kinds!r}
        with deltabox.Sandbox({str(workspace)!r}) as box:
            harness.install(box, *kinds)
            harness.execute(box, "import " + ", ".join(kinds))
            pathlib.Path(os.environ["DELTABOX_FAILPOINTS"], {point!r}).touch()
            with pytest.raises(deltabox.DeltaBoxError, match={point!r}):
                box.checkpoint()
            for kind in kinds:
                harness.execute(box, kind + ".check()")
            print("checked")
    """
    assert run_host(source, env={"DELTABOX_FAILPOINTS": str(tmp_path / "points")}).strip() == "checked"


def test_objects_in_flight(box):
    """No descriptor table has them, so nothing can be done to them through a process."""
    install(box)
    execute(
        box,
        """
import errno, fcntl, kit, select, socket
inotify, counter, poller = kit.Inotify(), os.eventfd(3), select.epoll()
locked = os.open('/tmp/locked', os.O_RDWR | os.O_CREAT)
fcntl.flock(locked, fcntl.LOCK_EX)
inotify.watch('/workspace', inotify.CREATE)
poller.register(counter, select.EPOLLIN)
memory = os.memfd_create('mapped in part')
os.write(memory, bytes(8192) + b'end')
kit.call('mmap', None, 4096, 1, 1, memory, 0)  # PROT_READ, MAP_SHARED
one, other = socket.socketpair()
socket.send_fds(one, [b'x'], [inotify.fd, counter, locked, poller.fileno(), memory])
os.close(inotify.fd), os.close(counter), os.close(locked), poller.close(), os.close(memory)
kit.write('first')
""",
    )
    start = box.checkpoint()
    for _ in range(2):
        execute(
            box,
            """
with kit.fails(errno.EAGAIN):
    fcntl.flock(os.open('/tmp/locked', os.O_RDONLY), fcntl.LOCK_SH | fcntl.LOCK_NB)
inotify.fd, received, _, poller, memory = socket.recv_fds(other, 1, 5)[1]
kit.equal(os.pread(memory, 9, 8192), b'end')
kit.write('second')
kit.equal([event[2] for event in inotify.events()], ['first', 'second'])
kit.equal(select.epoll.fromfd(poller).poll(0), [(counter, select.EPOLLIN)])
kit.equal(os.eventfd_read(received), 3)
""",
        )
        box.rollback(start)


@pytest.mark.parametrize("kind", ["deleted_files", "fifos", "memfds", "shared_memory", "signal_driven", "system_v"])
def test_kept_for_another_user(box, kind):
    assert box.run("mkdir /tmp/fixtures; chmod -R a+rwX /workspace /tmp/fixtures").ok
    install(box)
    execute(box, "import kit, mmap, shutil, subprocess, tempfile")  # this Python may lie where only root can read
    execute(box, "os.setgid(1000); os.setuid(1000); kit.call('prctl', 4, 1)")  # PR_SET_DUMPABLE, for /proc/self/fd
    conform(box, kind)


def test_many_watches_follow_their_files_from_one_checkpoint_to_the_next(box):
    execute(
        box,
        """
import ctypes, os, struct, time
libc = ctypes.CDLL(None)
instance, watched = libc.inotify_init1(os.O_NONBLOCK), {}

def watch(name):
    watched[libc.inotify_add_watch(instance, name.encode(), 0x4)] = name  # IN_ATTRIB

def move(old, new):
    os.rename(old, new)
    for wd, name in watched.items():
        if (name + "/").startswith(old + "/"):
            watched[wd] = new + name[len(old):]

def check():
    for wd, name in watched.items():
        os.utime(name)
        assert struct.unpack_from("iI", os.read(instance, 4096))[0] == wd, name

for n in range(400):
    os.makedirs(f"top/{n % 4}/inner", exist_ok=True)
    (os.mkdir if n % 8 < 4 else os.mknod)(f"top/{n % 4}/inner/{n}")
    watch(f"top/{n % 4}/inner/{n}")
""",
    )
    changes = [
        "move('top/0/inner/0', 'aside'); move('top/0/inner/8', 'top/0/inner/0'); move('aside', 'top/0/inner/8')",
        "move('top/1', 'aside'); move('top/2', 'top/1'); move('aside', 'top/2')",
        "move('top/3/inner/7', 'top/3/inner/log'); os.mknod('top/3/inner/7'); watch('top/3/inner/7')",
    ]
    for change in changes:
        for _ in range(2):
            execute(box, "time.sleep(0.02)")  # so that the directories' times can be trusted
            box.checkpoint()
        execute(box, change)
        box.rollback(box.checkpoint())
        execute(box, "check()")


def test_watches_follow_files_that_are_copied_up_linked_and_renamed(box):
    install(box)
    execute(box, "import kit; kit.write('linked'); os.link('linked', 'twin'); kit.write('plain'); kit.write('open')")
    box.checkpoint()
    execute(
        box,
        """
names, inotify, held = ['README', 'linked', 'plain', 'open'], kit.Inotify(), os.open('open', os.O_RDWR)
watches = [inotify.watch(name, inotify.MODIFY) for name in names]
for path in ('/usr/bin', '/usr/bin/env', '/etc', '/dev/null', '/proc', '/'):
    inotify.watch(path, inotify.DELETE_SELF)
def change():
    for index, name in enumerate(names):
        os.truncate(name, 1)
        names[index] += '+'
        os.rename(name, names[index])
    kit.equal([event[0] for event in inotify.events()], watches)
""",
    )
    for _ in range(3):
        execute(box, "change()")
        last = box.checkpoint()
    box.rollback(last)
    execute(box, "change()")


@pytest.mark.parametrize("steps", ["", "os.link('f', 'g')", "os.rename('f', 'g'); os.link('g', 'f')"])
@pytest.mark.parametrize("flags", ["os.O_RDWR", "os.O_RDONLY"])
def test_deleted_mapping_of_an_older_layer_stays_with_its_descriptor(box, flags, steps):
    box.files.write("f", bytes(4096))
    box.rollback(box.checkpoint())
    execute(box, "import mmap, os; writer = os.open('f', os.O_WRONLY)")
    execute(box, f"fd = os.open('f', {flags}); view = mmap.mmap(fd, 0, prot=mmap.PROT_READ)\n{steps}\nos.unlink('f')")
    checkpoint = box.checkpoint()
    for _ in range(2):
        assert execute(box, "os.write(writer, b'x'); view[:2], os.pread(fd, 2, 0)") == repr((b"x\0", b"x\0"))
        assert not steps or box.files.read_bytes("g")[:2] == b"x\0"
        box.rollback(checkpoint)
