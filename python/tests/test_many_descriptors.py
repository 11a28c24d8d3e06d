"""A workload may have nearly as many descriptors as the hard limit allows, which is the helper's limit too."""

import resource

import pytest

from stored import IMPORTS

# Each kind makes a few descriptors, and gives a function that checks their state and uses it up.
WORKLOAD = """
import fcntl, mmap, os, select, socket, tempfile

def files(n):
    fd = os.open(f"file-{os.getpid()}-{n}", os.O_RDWR | os.O_CREAT)
    os.write(fd, b"%d+" % n), os.lseek(fd, 0, os.SEEK_SET), os.read(fd, len(str(n)))
    fcntl.lockf(fd, fcntl.LOCK_EX)
    return [fd], lambda: (os.read(fd, 9), os.pread(fd, 9, 0)) == (b"+", b"%d+" % n)

def pipes(n):
    reader, writer = os.pipe()
    fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 4096)  # a user's pipes share a budget
    os.write(writer, b"%d" % n)
    far = fcntl.fcntl(writer, fcntl.F_DUPFD, COUNT // 2)
    os.close(writer)
    return [reader, far], lambda: os.write(far, b"+") and os.read(reader, 9) == b"%d+" % n

def eventfds(n):
    fd = os.eventfd(n + 1)
    return [fd], lambda: os.eventfd_read(fd) == n + 1

def joined(near, far, n):
    near.send(b"%d" % n)
    works = lambda: far.recv(9) == b"%d" % n and far.send(b"+") and near.recv(9) == b"+"
    return [near.fileno(), far.fileno()], works

def unix_pairs(n):
    return joined(*socket.socketpair(), n)

def hung_up(n):
    near, far = socket.socketpair()
    far.send(b"%d" % n), far.close()
    return [near.fileno()], lambda: (near.recv(9), near.recv(9)) == (b"%d" % n, b"")

def tcp(n):
    client = socket.create_connection(listener.getsockname())
    client.setsockopt(socket.SOL_TCP, socket.TCP_USER_TIMEOUT, 99000)
    fds, works = joined(client, listener.accept()[0], n)
    return fds, lambda: works() and client.getsockopt(socket.SOL_TCP, socket.TCP_USER_TIMEOUT) == 99000

def nameless(n):
    fd = os.memfd_create("memory") if n % 2 else os.open("gone", os.O_RDWR | os.O_CREAT)
    n % 2 or os.unlink("gone")
    os.write(fd, b"%d" % n)
    return [fd], lambda: os.pread(fd, 9, 0) == b"%d" % n

def mixed(n):
    return [files, pipes, eventfds, unix_pairs, hung_up, tcp, nameless][n % 7](n)

def fill():
    global listener, poller
    listener, poller = socket.create_server(("127.0.0.1", 0)), select.epoll()
    checks, count = [], len(os.listdir("/proc/self/fd"))
    while count < COUNT:
        fds, works = KIND(len(checks))
        checks.append(works)
        count += len(fds)
        try:
            for fd in fds:
                poller.register(fd, select.EPOLLIN)
        except PermissionError:
            pass
    before = survey()
    return lambda: survey() == before and all(works() for works in checks)

def survey():
    return sorted(os.listdir("/proc/self/fd")), sorted(poller.poll(0, COUNT + 9))

children = []
for _ in range(PROCESSES - 1):
    near, far = socket.socketpair()
    if os.fork() == 0:
        check = fill()
        far.send(b"."), far.recv(1), far.send(b"%d" % check())
        os._exit(0)
    far.close(), near.recv(1)
    children.append(near)
check_own = fill()

def check():
    return check_own() and all(child.send(b".") and child.recv(1) == b"1" for child in children)
"""

ROUND = """
import resource
from support import execute, value

resource.setrlimit(resource.RLIMIT_NOFILE, ({limit}, {limit}))
box = deltabox.Sandbox()
execute(box, {workload!r}.replace("KIND", {kind!r}).replace("COUNT", "{count}").replace("PROCESSES", "{processes}"))
checkpoint = box.checkpoint()
assert value(box, "check()")
box.rollback(checkpoint)
box.files.write("changed", "")
checkpoint = box.checkpoint()
for fork in checkpoint.fork({forks}):
    assert value(fork, "check()")
    fork.close()
checkpoint.evict()
box.rollback(checkpoint)
assert value(box, "check()")
checkpoint.save({archive!r})
box.store.close()
assert value(deltabox.load({archive!r}).fork()[0], "check()")
"""


@pytest.fixture
def survive(run_host, tmp_path):
    def run(kind, count, processes=1, forks=3):
        limit = count + 20
        if resource.getrlimit(resource.RLIMIT_NOFILE)[1] < limit:
            pytest.skip(f"the hard limit on descriptors is below {limit}")
        archive = str(tmp_path / "archive")
        run_host(ROUND.format(workload=WORKLOAD, **locals()), env=IMPORTS)

    return run


@pytest.mark.parametrize("kind", ["files", "pipes", "eventfds", "unix_pairs", "hung_up", "tcp", "nameless"])
def test_one_kind_fills_the_limit(survive, kind):
    survive(kind, 1000)


@pytest.mark.timeout(300)
def test_ten_thousand(survive):
    survive("mixed", 10_000)


def test_each_of_several_processes_fills_the_limit(survive):
    survive("mixed", 1000, processes=4, forks=8)


def test_a_full_table_is_refused_until_it_has_room(run_host):
    source = """
        import resource
        from support import execute, value

        resource.setrlimit(resource.RLIMIT_NOFILE, (500, 500))
        box = deltabox.Sandbox()
        execute(box, "import os; fds = [os.eventfd(7) for _ in range(500 - len(os.listdir('/proc/self/fd')))]")
        try:
            box.checkpoint()
        except deltabox.UnsupportedState as error:
            print(error)
        execute(box, "for _ in range(7): os.close(fds.pop(0))")
        box.rollback(box.checkpoint())
        print(value(box, "set(map(os.eventfd_read, fds))"))
    """
    refusal, counts = run_host(source, env=IMPORTS).splitlines()
    assert "499 descriptors" in refusal and "RLIMIT_NOFILE" in refusal
    assert counts == "{7}"
