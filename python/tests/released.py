"""A program that an earlier release runs, with that release's own test helpers: it writes a store and archives.

Usage: released.py DIRECTORY steps|fixtures|waiting. test_released.py opens what it leaves there.
"""

import os
import sys
from pathlib import Path

import deltabox
from conformance import harness
from support import execute, output

STEPS = 9

SERVER = """
import itertools, socket
listener = socket.socket(socket.AF_UNIX)
listener.bind("/tmp/counter.sock")
listener.listen()
print("listening", flush=True)
for visit in itertools.count(1):
    with listener.accept()[0] as client:
        client.send(b"visit %d" % visit)
"""

STATE = """
import mmap, os, queue, signal, socket, sqlite3, threading, time

words = ["kept"]

asked, answered = queue.Queue(), queue.Queue()
def add_up(total):
    while True:
        total += asked.get()
        answered.put(total)
threading.Thread(target=add_up, args=[100], daemon=True).start()
threading.Thread(target=time.sleep, args=[1e6], daemon=True).start()

databases = {mode: sqlite3.connect(f"{mode}.db", isolation_level=None) for mode in ("wal", "delete")}
for mode, database in databases.items():
    database.execute(f"pragma journal_mode = {mode}")
    database.execute("create table steps (n)")

log = open("log", "ab", buffering=0)
moved = open("before-the-move", "w+b", buffering=0)
deleted = open("deleted", "w+b", buffering=0)
with open("mapped", "w+b") as file:
    file.truncate(4096)
    mapped = mmap.mmap(file.fileno(), 0)
signal.setitimer(signal.ITIMER_REAL, 1e6, 5)

def step(n):
    for file in (log, moved, deleted):
        file.write(b"%c" % (97 + n))
    mapped[n] = 97 + n
    for database in databases.values():
        database.execute("insert into steps values (?)", [n])
    with open(f"steps/{n}", "w") as file:
        file.write(str(n))

def visit():
    with socket.socket(socket.AF_UNIX) as client:
        client.connect("/tmp/counter.sock")
        return client.recv(99)
"""

COMMANDS = {
    1: "ln src/answer.py answer-link; echo two > made; ln made src/made-link",
    2: "mv before-the-move src/moved",
    3: "rm deleted README",
    4: "mv directory renamed",
}


def small_project(directory):
    """The workspace that the fixtures expect."""
    root = directory / "repo"
    (root / "src").mkdir(parents=True)
    (root / "src/answer.py").write_text("ANSWER = 42\n")
    (root / "README").write_text("hello\n")
    return root


def make_workspace(directory):
    workspace = small_project(directory)
    (workspace / "directory").mkdir()
    (workspace / "directory/one").write_text("one\n")
    os.link(workspace / "directory/one", workspace / "one-link")
    return workspace


def keep(checkpoint, directory):
    checkpoint.persist()
    checkpoint.save(directory / f"{checkpoint.name}.deltabox")


def write_steps(store, directory):
    """A checkpoint for each step, so that there are merged layers, and open files that have changed in several."""
    with deltabox.Sandbox(make_workspace(directory), store=store) as box:
        assert box.shell("mkdir steps; cd steps; word=kept; twice() { echo $1$1; }; sleep 1000000 &").ok
        execute(box, STATE)
        for n in range(STEPS):
            if n == STEPS - 2:
                box.files.write("/tmp/server.py", SERVER)
                assert box.start("python3 /tmp/server.py").read(30).startswith("listening")
                execute(box, "visit()")
            execute(box, f"step({n})")
            output(box, COMMANDS.get(n, "true"))
            checkpoint = box.checkpoint(f"step-{n}")
            checkpoint.persist()
        keep(checkpoint, directory)


def write_waiting(store, directory):
    """A thread that waits to open a FIFO. If the release has a shim, the thread is inside that."""
    with deltabox.Sandbox(store=store) as box:
        output(box, "mkfifo fifo")
        execute(box, "import os, threading")
        execute(box, "threading.Thread(target=lambda: os.write(os.open('fifo', os.O_WRONLY), b'opened')).start()")
        output(box, "until grep -qs ^257 /proc/[0-9]*/task/*/syscall; do sleep 0.01; done")  # openat
        keep(box.checkpoint("waiting"), directory)


def fixtures_in(directory):
    left_out = {"kit", "large_shared", "net", "traffic"} | ({"unix_users"} if os.geteuid() else set())
    return sorted({path.stem for path in directory.glob("*.py")} - left_out)


def write_fixtures(store, directory):
    """A checkpoint for each kind of kernel state."""
    workspace = small_project(directory)
    for name in fixtures_in(harness.FIXTURES):
        with deltabox.Sandbox(workspace, store=store) as box:
            harness.install(box, "net")
            harness.set_up(box, name)
            checkpoint = box.checkpoint(name)
        keep(checkpoint, directory)
        checkpoint.evict()


if __name__ == "__main__":
    target = Path(sys.argv[1])
    with deltabox.Store(target / "store", spares=False) as opened:
        {"steps": write_steps, "fixtures": write_fixtures, "waiting": write_waiting}[sys.argv[2]](opened, target)
    print(Path(deltabox.__file__).parents[2])
