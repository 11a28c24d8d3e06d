"""Sandboxes of different shapes.

Beside `counter` and `step(n)`, each setup defines `marks()`, the steps that its parts are at, and `digest()`, which
reads all of the state that no step changes.
"""

import dataclasses

import deltabox

from .harness import expect
from .workloads import heap

# For each process with much memory. No two pages are equal, and a step writes to 64 of them.
BUFFER = """
import os, zlib
MARKED = slice(0, 64 * 4096, 4096)

def randomized(buffer):
    with open("/dev/urandom", "rb") as source:
        assert source.readinto(buffer) == len(buffer)
    return buffer

def answer(buffer, request):
    if request == "digest":
        return zlib.crc32(memoryview(buffer)[MARKED.stop :])
    if request != "mark":
        buffer[MARKED] = bytes([int(request) % 256]) * 64
    [mark] = set(buffer[MARKED])
    return mark
"""

# Each shape gives `ask_parts(request)`, where a request is a step's number, "mark" or "digest".
STEPS = """
def step(n):
    global counter
    counter = n
    with open("edit.txt", "w") as file:
        file.write(str(n))
    ask_parts(str(n))

def marks():
    with open("edit.txt") as file:
        return {counter % 256, int(file.read()) % 256, *ask_parts("mark")}

def digest():
    return ask_parts("digest")

step(0)
"""

_INTERPRETER = f"""
{BUFFER}
{heap(100)}
def ask_parts(request):
    return [answer(heap, request)]
"""

_SERVER = f"""
{BUFFER}
import socket, sys
memory = randomized(bytearray(int(sys.argv[1]) << 20))
listener = socket.create_server(("127.0.0.1", 0))
print(listener.getsockname()[1], flush=True)
while True:
    with listener.accept()[0] as client:
        client.sendall(b"%d" % answer(memory, client.recv(64).decode()))
"""


def server(mebibytes: int) -> str:
    return f"""
import socket, subprocess, sys
servers = []

def start_server():
    servers.append(subprocess.Popen([sys.executable, "-c", {_SERVER!r}, "{mebibytes}"], stdout=subprocess.PIPE))
    return int(servers[-1].stdout.readline())

def ask_server(port, request):
    with socket.socket() as connection:
        connection.connect(("127.0.0.1", port))
        connection.sendall(request.encode())
        return int(connection.recv(64, socket.MSG_WAITALL))
"""


_SERVERS = f"""
{server(200)}
ports = [start_server() for _ in range(4)]

def ask_parts(request):
    return [ask_server(port, request) for port in ports]
"""

_POOL = f"""
{BUFFER}
import multiprocessing
context = multiprocessing.get_context("fork")
memory = randomized(bytearray(200 << 20))
everyone = context.Barrier(8)

def work(request):
    everyone.wait()  # so that each worker takes one request
    return answer(memory, request)

pool = context.Pool(8)

def ask_parts(request):
    return [answer(memory, request), *pool.map(work, [request] * 8, chunksize=1)]
"""

DATABASE = """
import sqlite3, zlib
database = sqlite3.connect("data.db", isolation_level=None)
database.execute("create table rows (id integer primary key, data blob)")
database.execute(
    "with recursive ids(id) as (select 1 union all select id + 1 from ids where id < 65536) "
    "insert into rows select id, randomblob(4000) from ids"
)

def read_rows(condition):
    checksum = 0
    for (data,) in database.execute(f"select data from rows where {condition}"):
        checksum = zlib.crc32(data, checksum)
    return checksum
"""

_DATABASE = f"""
{DATABASE}
SOME = "id in (1, 30000, 65536)"
expected = read_rows(SOME)

def ask_parts(request):
    if request == "digest":
        return read_rows("true")
    database.execute("pragma shrink_memory")  # or SQLite would answer from its cache
    assert read_rows(SOME) == expected
    return []
"""

_SHARED = f"""
{BUFFER}
import mmap
memory = randomized(mmap.mmap(-1, 256 << 20))

def ask_parts(request):
    return [answer(memory, request)]
"""

_DESCRIPTORS = """
import os, socket, threading
files = [os.open(f"open-{n}", os.O_RDWR | os.O_CREAT) for n in range(200)]
pairs = [os.pipe() for _ in range(100)] + [[end.detach() for end in socket.socketpair()] for _ in range(50)]
for n, file in enumerate(files):
    os.write(file, b"x" * n)
finish = threading.Event()
threads = [threading.Thread(target=finish.wait, daemon=True) for _ in range(50)]
for thread in threads:
    thread.start()

def ask_parts(request):
    if request == "digest":
        for n, (reader, writer) in enumerate(pairs):
            os.write(writer, b"%d" % n)
        offsets = [os.lseek(file, 0, os.SEEK_CUR) for file in files]
        return [os.read(reader, 8) for reader, _ in pairs], offsets, sorted(os.listdir("/proc/self/task"))
    if request != "mark":
        os.pwrite(files[1], bytes([int(request) % 256]), 0)
    return [os.pread(files[1], 1, 0)[0]]
"""

_LINKS = """
import os
os.mkdir("cache"), os.mkdir("installed")
for n in range(3000):
    with open(f"cache/{n}", "w") as file:
        file.write(f"{n}\\n" * 100)
    os.link(f"cache/{n}", f"installed/{n}")

def link(n):
    with open(f"installed/{n}") as file:
        assert os.path.samefile(f"cache/{n}", file.name) and os.stat(file.name).st_nlink == 2
        return int(file.readline())

def ask_parts(request):
    if request == "digest":
        return sum(map(link, range(3000)))
    assert link(1234) == 1234
    return []
"""

_WATCHES = """
import ctypes, os, struct
IN_MODIFY = 2
libc = ctypes.CDLL(None)
events = libc.inotify_init1(os.O_NONBLOCK)
for n in range(5000):
    os.makedirs(f"watched/{n}")
    assert libc.inotify_add_watch(events, f"watched/{n}".encode(), IN_MODIFY) == n + 1

def ask_parts(request):
    if request == "digest":
        with open(f"/proc/self/fdinfo/{events}") as file:
            return file.read().count("inotify wd:")
    if request != "mark":
        with open(f"watched/{request}/file", "a") as file:
            file.write("news")
        assert struct.unpack_from("iI", os.read(events, 4096)) == (int(request) + 1, IN_MODIFY)
    return []
"""

_OBJECTS = """
objects = [str(n) for n in range(5_000_000)]

def ask_parts(request):
    if request == "digest":
        return sum(map(int, objects[64:]))
    if request != "mark":
        objects[:64] = [str(int(request) % 256) for _ in range(64)]
    return map(int, objects[:64])
"""


def check(box: deltabox.Sandbox, counter: int) -> None:
    expect(box, "marks()", str({counter % 256}))


@dataclasses.dataclass(frozen=True)
class Shape:
    title: str
    parts: str
    checkpoint: float | None = None  # the targets with no spare, in floors
    rollback: float | None = None

    @property
    def setup(self) -> str:
        return self.parts + STEPS


SHAPES = {
    "interpreter": Shape("The interpreter, 100 MiB", _INTERPRETER, 1, 1),
    "servers": Shape("Four servers of 200 MiB", _SERVERS, 4, 5),
    "pool": Shape("A pool of 8 workers forked from 200 MiB", _POOL, 6, 8),
    "database": Shape("An open SQLite database of 256 MiB", _DATABASE, 2),
    "shared": Shape("256 MiB of shared memory", _SHARED, 4),
    "descriptors": Shape("500 descriptors and 50 threads", _DESCRIPTORS, 5, 10),
    "links": Shape("3,000 hard-linked files", _LINKS, 2, 2),
    "watches": Shape("5,000 inotify watches", _WATCHES),
    "objects": Shape("Five million small objects", _OBJECTS),
}
