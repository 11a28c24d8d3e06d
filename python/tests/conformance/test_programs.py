"""Real programs through checkpoints, damage, rollbacks and forks.

Each program keeps a list of words. Its client, in programs/, lives in the sandbox's interpreter. `add(word)` leaves
the program in the middle of something. `words()` lets that finish, and reads the list in every way the program offers.
"""

import ast
import contextlib
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from requirements import require, system_program

from support import PATIENCE, output, wait_until

PROGRAMS = Path(__file__).parent / "programs"
FORKS = 4


class Timeline:
    """A sandbox, and the words that its program should have."""

    def __init__(self, box, words=()):
        self.box, self.words = box, list(words)

    def evaluate(self, source):
        execution = self.box.run_code(source, timeout=2 * PATIENCE)
        assert execution.ok, f"{execution.error and execution.error.traceback}\n{execution.stderr}"
        return ast.literal_eval(execution.text or "None")

    def add(self, word):
        self.evaluate(f"client.add({word!r})")
        self.words.append(word)

    def check(self):
        assert self.evaluate("client.words()") == self.words

    def save(self):
        return self.box.checkpoint(), tuple(self.words)

    def go_to(self, checkpoint, words):
        self.box.rollback(checkpoint)
        self.words = list(words)

    def damage(self):
        """Truncates and deletes the program's files, and kills it with its client."""
        output(self.box, "find /workspace/data -type f -exec truncate --size=1 {} +; rm -rf /workspace/data; true")

        def nothing_is_left():
            pids = [str(process.pid) for process in self.box.processes() if process.pid != 1]
            self.box.run(f"kill -KILL {' '.join(pids)}")
            return not pids

        wait_until(nothing_is_left)


def go_through(box, module, client):
    """The scenario. `client` is the expression that starts the program."""
    main = Timeline(box)
    main.evaluate("import sys; sys.path.insert(0, '/workspace'); import common; common.DATA.mkdir()")
    # The client gives up before its caller does, and so can say what it was waiting for.
    main.evaluate(f"common.PATIENCE = {PATIENCE * 5 // 3}; import {module}; client = {module}.{client}")

    saved = []
    for word, at_rest in (("one", False), ("two", True), ("three", False)):
        main.add(word)
        if at_rest:
            main.check()
        saved.append(main.save())
        main.check()

    saved[0][0].evict()  # so one of the three comes back from disk
    for index in (1, 0, 2):  # back, further back, forward
        main.damage()
        main.go_to(*saved[index])
        main.check()
        main.add(f"after{index}")
        main.check()

    checkpoint, words = saved[-1]
    with contextlib.ExitStack() as stack:
        forks = [Timeline(stack.enter_context(fork), words) for fork in checkpoint.fork(FORKS)]
        for number, fork in enumerate(forks):
            fork.check()
            fork.add(f"fork{number}")
        # What was rebuilt must bear recording again, and a sibling's end must not matter.
        again = forks[0].save()
        forks[0].damage()
        for timeline in (*forks[1:], main):
            timeline.check()
        main.go_to(*again)
        main.check()


@pytest.fixture
def box(new_box, booted):
    with booted.fork()[0] if booted else new_box(PROGRAMS) as box:
        if booted:
            box.files.upload(PROGRAMS, ".")
        yield box


def test_bash_with_jobs_and_a_pipeline(box):
    go_through(box, "bash_client", "Client()")


def test_http_server_with_a_keep_alive_client(box):
    go_through(box, "common", "WebClient(sys.executable, '/workspace/web_server.py')")


def test_multiprocessing_pool(box):
    go_through(box, "pool_client", "Client()")


@pytest.mark.parametrize("journal_mode", ["wal", "delete"])
def test_sqlite(box, journal_mode):
    system_program("sqlite3")
    go_through(box, "sqlite_client", f"Client({journal_mode!r})")


def test_redis(box):
    system_program("redis-server")
    go_through(box, "redis_client", "Client()")


def test_postgresql(box):
    servers = sorted(Path("/usr/lib/postgresql").glob("*/bin/postgres"))
    require(servers, "PostgreSQL is not installed")
    go_through(box, "postgres_client", f"Client({str(servers[-1].parent)!r})")


def test_node(box):
    go_through(box, "common", f"WebClient({system_program('node')!r}, '--expose-gc', '/workspace/web_server.js')")


@pytest.mark.timeout(300)  # net/http may have to be compiled first
def test_go_server(box, tmp_path):
    require(shutil.which("go"), "go is not installed")
    # Built outside, where Go's cache is.
    build = ["go", "build", "-trimpath", "-buildvcs=false", "-o", tmp_path / "server", "web_server.go"]
    subprocess.run(build, cwd=PROGRAMS, env={**os.environ, "CGO_ENABLED": "0"}, check=True)
    box.files.upload(tmp_path / "server", "server")
    go_through(box, "common", "WebClient('/workspace/server')")


def test_jvm(box):
    system_program("javac")  # running a source file needs the JDK
    go_through(box, "common", "WebClient('java', '-Xmx128m', '-XX:+UseG1GC', '/workspace/WebServer.java')")


def test_openmp_loop(box):
    system_program("gcc")
    go_through(box, "openmp_client", "Client()")


def test_gcc_build_in_mid_compile(box):
    system_program("gcc")
    system_program("make")
    go_through(box, "gcc_client", "Client()")
