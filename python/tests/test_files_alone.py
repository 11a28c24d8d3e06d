"""processes=False: a checkpoint's files, with nothing running."""

import asyncio

import pytest

import deltabox
import microvms
from stored import make_busy
from support import execute, output, value

OPEN_FILES = """
import mmap, sqlite3
log = open("log", "w")
log.write("x" * 100_000), log.flush()
with open("mapped", "w+b") as file:
    file.truncate(4096)
    mapped = mmap.mmap(file.fileno(), 4096)
database = sqlite3.connect("data.db", isolation_level=None)
database.executescript("pragma journal_mode=wal; create table t(n); insert into t values (1)")
"""

WRITTEN = """
import sqlite3
len(open("log").read()), open("mapped").read(4), sqlite3.connect("data.db").execute("select n from t").fetchall()
"""


@pytest.fixture
def saved(box):
    """A checkpoint with busy processes, whose files were open across an earlier one."""
    execute(make_busy(box), OPEN_FILES)
    output(box, "echo outside > /etc/written; rm README")
    box.checkpoint()
    execute(box, "log.write('y'), log.flush(); mapped[:4] = b'last'; database.execute('insert into t values (2)')")
    checkpoint = box.checkpoint()
    execute(box, "log.write('too late'), log.flush(); mapped[:4] = b'late'")
    return checkpoint


def assert_files_alone(box):
    assert box.processes() == []
    assert output(box, "cat /etc/written src/answer.py; test ! -e README") == "outside\nANSWER = 42\n"
    assert list(box.diff().removed) == ["README"]
    assert value(box, WRITTEN) == (100_001, "last", [(1,), (2,)])
    assert box.run_code("log").error.name == "NameError"


@pytest.mark.parametrize("state", ["warm", "cold", "loaded"])
def test_forks(saved, state, other_store, tmp_path):
    if state == "cold":
        saved.evict()
    elif state == "loaded":
        saved.save(tmp_path / "archive")
        saved = other_store.load(tmp_path / "archive")
    for fork in saved.fork(2, processes=False):
        with fork:
            assert_files_alone(fork)
    assert saved.warm == (state == "warm")


def test_a_rollback_ends_the_processes_and_the_sandbox_goes_on(box, saved):
    server = box.start("sleep 1000")
    asyncio.run(box.aio.rollback(saved, processes=False))
    with pytest.raises(deltabox.RolledBack):
        server.poll()
    assert_files_alone(box)
    execute(box, "fresh = 1")
    after = box.checkpoint()
    assert after.parent == saved
    box.rollback(saved)
    assert value(box, "mapped[:4]") == b"last"
    box.rollback(after)
    assert value(box, "fresh") == 1


def test_a_fork_keeps_the_environment_and_the_limits(new_box):
    [fork] = new_box(env={"WORD": "kept"}, disk="8M").checkpoint().fork(processes=False)
    with fork:
        assert output(fork, "echo $WORD") == "kept\n"
        assert fork.run("head -c 64M /dev/zero > large; sleep 5").exceeded == "disk"


def test_in_a_microvm(request, own_store, workspace):
    with microvms.using("stand-in", request), deltabox.Sandbox(workspace, isolation="microvm", store=own_store) as box:
        execute(box, "open('written', 'w').write('kept')")
        saved = box.checkpoint()
        box.rollback(saved, processes=False)
        for alone in (box, *saved.fork(processes=False)):
            assert (alone.processes(), alone.files.read("written")) == ([], "kept")
