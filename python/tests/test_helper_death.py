"""When the helper dies, the store starts another, and sandboxes can roll back to whatever is on disk."""

import concurrent.futures
import os
import signal
import socket

import pytest

import deltabox
from outside import children, helper_of
from stored import assert_busy, assert_runs, begin, block_files, data, make_busy, stepped
from support import output, value, wait_until


@pytest.fixture
def mortal(tmp_path):
    """A store, and a function that kills its present helper."""
    others = children(os.getpid())

    def kill(launcher_too=False):
        [launcher] = children(os.getpid()) - others
        os.kill(launcher if launcher_too else helper_of(launcher), signal.SIGKILL)
        wait_until(lambda: launcher not in children(os.getpid()))

    with deltabox.Store(tmp_path / "store") as store:
        yield store, kill
    assert children(os.getpid()) == others
    assert not list(store.path.glob("deltabox-run-*"))


@pytest.mark.parametrize("launcher_too", [False, True])
@pytest.mark.parametrize("to_disk", ["persist", "evict"])
def test_a_sandbox_rolls_back_to_what_is_on_disk(mortal, to_disk, launcher_too):
    store, kill = mortal
    box = make_busy(deltabox.Sandbox(store=store))
    saved = box.checkpoint("saved")
    getattr(saved, to_disk)()
    for target in (saved, "saved"):
        box.files.write("later", "")
        kill(launcher_too)
        with pytest.raises(deltabox.SandboxClosed, match="roll"):
            box.run("true")
        box.rollback(target)
        assert_busy(box)
    assert store.checkpoints() == [saved]
    assert saved.persisted == (to_disk == "persist")


def test_what_the_budget_evicted_or_an_archive_held_outlasts_a_collection_by_another_program(
    mortal, tmp_path, run_host
):
    store, kill = mortal
    box = begin(deltabox.Sandbox(store=store))
    archived = stepped(box, 0)
    archived.save(tmp_path / "archive")
    archived.release()
    loaded = store.load(tmp_path / "archive")
    deltabox.Store(store.path, memory=0)
    evicted = stepped(box, 1)
    store.settle()
    kill()
    run_host(f"deltabox.Store({str(store.path)!r}).gc()")
    assert_runs(evicted)
    assert_runs(loaded)

    box.close(), evicted.release(), loaded.release()
    store.settle(), store.gc()
    assert block_files(store) == []
    assert len(list(data(store).glob("programs/*"))) == 1


def test_what_was_only_in_memory_is_reported_lost_and_its_name_finds_no_older_one(mortal):
    store, kill = mortal
    box = begin(deltabox.Sandbox(store=store))
    older = box.checkpoint("good")
    older.persist()
    box.run_code("step(1)")
    newer = box.checkpoint("good")
    kill()
    for use in (lambda: box.rollback("good"), newer.fork, newer.persist, newer.diff):
        with pytest.raises(deltabox.CheckpointNotFound, match="only in memory"):
            use()
    assert (store.checkpoints(), store.stats().checkpoints) == ([older], 1)
    newer.release()
    box.rollback("good")
    assert box.files.list() == []


def test_what_code_makes_of_a_dying_helper_is_never_its_result(mortal):
    """A call that the helper would have answered gives ENOSYS, a moment before the kernel ends the caller."""
    store, kill = mortal
    source = """
import mmap, os
page = mmap.mmap(-1, 4096)
print("asking", flush=True)
try:
    while True:
        page.madvise(mmap.MADV_DONTFORK)
except OSError:
    os.write(1, b"refused")
"""
    heard = []

    def hear(text):
        heard.append(text)
        if text.endswith("\n"):
            kill()

    for _ in range(3):
        with deltabox.Sandbox(store=store) as box, pytest.raises(deltabox.SandboxClosed):
            box.run_code(source, on_output=hear)
    assert "".join(heard) == 3 * "asking\n"
    with deltabox.Sandbox(store=store) as box:
        assert value(box, "1 + 1") == 2


@pytest.mark.parametrize("call", ["checkpoints", "gc", "usage", "settle"])
def test_any_call_on_the_store_starts_a_helper(mortal, call):
    store, kill = mortal
    kill()
    getattr(store, call)()
    kill()
    with deltabox.Sandbox(store=store) as box:
        assert output(box, "echo new") == "new\n"


def test_a_sandbox_keeps_its_id_limits_network_and_ports(mortal, server):
    store, kill = mortal
    box = make_busy(deltabox.Sandbox(store=store, disk="64M", network=[server.address]))
    identity, exposed, proxy = box.id, box.expose(8000), output(box, "echo $http_proxy")
    saved = box.checkpoint()
    saved.persist()
    kill()
    box.rollback(saved)
    [fork] = saved.fork()
    assert box.id == identity
    assert proxy.strip() and output(box, "echo $http_proxy") == output(fork, "echo $http_proxy") == proxy
    assert box.run("head -c 100M /dev/zero > large; sleep 5").exceeded == "disk"
    box.rollback(saved)
    with socket.create_connection(exposed) as connection:
        connection.sendall(b"GET / HTTP/1.0\r\n\r\n")
        assert connection.makefile("rb").read().endswith(b"visit 1")


def test_many_threads_recover_at_once_with_one_new_helper(mortal):
    store, kill = mortal
    saved = stepped(begin(deltabox.Sandbox(store=store)), 0)
    saved.persist()
    boxes = saved.fork(6)
    for _ in range(2):
        kill()
        with concurrent.futures.ThreadPoolExecutor(len(boxes)) as pool:
            list(pool.map(lambda box: box.rollback(saved), boxes))
        assert {value(box, "digest()") for box in boxes} == {saved.name}
