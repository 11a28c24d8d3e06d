"""What the tests of stored checkpoints share: states that can be recognised, and a store's files."""

import contextlib
import os
from pathlib import Path

from support import execute, host_import_path, output, value

MIB = 2**20

IMPORTS = {"PYTHONPATH": os.pathsep.join([str(Path(__file__).parent), host_import_path()])}
"""The environment in which another program can import this module."""

STEPPER = """
import hashlib, mmap, os, random

def begin(mebibytes):
    global heap
    heap = mmap.mmap(-1, mebibytes << 20, mmap.MAP_PRIVATE)  # aligned, so that a page of it is one page
    for piece in range(mebibytes):
        heap.write(random.Random(piece).randbytes(1 << 20))

def dirty(n, pages):
    chance = random.Random(f"step {n}")
    for page in chance.sample(range(len(heap) >> 12), pages):
        heap[page << 12 : page + 1 << 12] = chance.randbytes(4096)

def step(n, pages=16):
    dirty(n, pages)
    with open(f"file-{n % 5}", "wb") as file:
        file.write(random.Random(f"file {n}").randbytes(9000))
    if n % 3 == 0 and os.path.exists(f"file-{(n + 1) % 5}"):
        os.remove(f"file-{(n + 1) % 5}")

def digest():
    whole = hashlib.sha256(heap)
    for name in sorted(os.listdir()):
        with open(name, "rb") as file:
            whole.update(name.encode() + file.read())
    return whole.hexdigest()[:16]
"""
"""A heap whose pages all differ, seeded steps that change it and the files, and one digest of both."""


def begin(box, mebibytes=1):
    execute(box, f"{STEPPER}\nbegin({mebibytes})")
    return box


def stepped(box, n, pages=16):
    """Makes a step, and takes a checkpoint that is named by its digest."""
    return box.checkpoint(value(box, f"step({n}, {pages}); digest()"))


def assert_runs(checkpoint):
    """A checkpoint from stepped() holds what its name says."""
    with checkpoint.fork()[0] as fork:
        assert value(fork, "digest()") == checkpoint.name


BUSY = """
import mmap, os, queue, socket, threading, urllib.request

asked, answered = queue.Queue(), queue.Queue()
def add_up(total):
    while True:
        total += asked.get()
        answered.put(total)
for _ in range(3):
    threading.Thread(target=add_up, args=[100], daemon=True).start()

shared = mmap.mmap(-1, 4096)
near, far = socket.socketpair()
if os.fork() == 0:
    while far.recv(1):
        shared[0] += 1
        far.send(b"+")
    os._exit(0)

listener = socket.create_server(("127.0.0.1", 0))
client = socket.create_connection(listener.getsockname())
accepted = listener.accept()[0]
client.send(b"unread")

def probe():
    asked.put(1)
    near.send(b"?"), near.recv(1)
    page = urllib.request.build_opener(urllib.request.ProxyHandler({})).open("http://127.0.0.1:8000")
    return answered.get(), threading.active_count(), shared[0], accepted.recv(9), page.read()
"""

SERVER = """
import http.server, itertools
visits = itertools.count(1)
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"visit %d" % next(visits))
server = http.server.HTTPServer(("127.0.0.1", 8000), Handler)
print("listening", flush=True)
server.serve_forever()
"""


def make_busy(box):
    """Threads, a child with shared memory, sockets with unread data, a server, and a shell with a job."""
    box.files.write("/tmp/server.py", SERVER)
    assert box.start("python3 /tmp/server.py").read(30).startswith("listening")
    execute(box, BUSY)
    assert box.shell("mkdir place; cd place; word=kept; twice() { echo $1$1; }; sleep 1000 &").ok
    return box


def assert_busy(box):
    """The state is as make_busy() left it. This uses it up."""
    assert value(box, "probe()") == (101, 4, 1, b"unread", b"visit 1")
    assert box.shell("twice $word; pwd; kill %1; wait %1; echo $?").stdout == "keptkept\n/workspace/place\n143\n"
    assert output(box, "ls") == "place\n"


def data(store):
    return Path(getattr(store, "path", store), "deltabox-data")


def block_files(store):
    return sorted((data(store) / "blocks").iterdir())


def allocated(root):
    """The bytes that a tree takes on disk. Holes take none."""
    total = 0
    for directory, _, names in os.walk(root):
        for name in names:
            with contextlib.suppress(FileNotFoundError):  # a collection may be running
                total += os.lstat(os.path.join(directory, name)).st_blocks * 512
    return total


def flip(path, offset):
    """Changes one bit. Doing it again mends the file."""
    with open(path, "r+b", buffering=0) as file:
        os.pwrite(file.fileno(), bytes([os.pread(file.fileno(), 1, offset)[0] ^ 1]), offset)
