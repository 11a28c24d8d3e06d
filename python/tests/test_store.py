"""The store: where it is, what it holds, and its budget for spares."""

import gc
import os
import signal
import threading
from pathlib import Path

import pytest

import deltabox
from deltabox._raw import api
from outside import children, helper_of
from support import output, value, wait_until


def test_the_default_place(tmp_path, monkeypatch):
    monkeypatch.delenv("DELTABOX_HOME", raising=False)
    monkeypatch.delenv("XDG_STATE_HOME", raising=False)
    for variable, expected in [
        ("HOME", "HOME/.local/state/deltabox"),
        ("XDG_STATE_HOME", "XDG_STATE_HOME/deltabox"),
        ("DELTABOX_HOME", "DELTABOX_HOME"),
    ]:
        monkeypatch.setenv(variable, str(tmp_path / variable))
        assert api.store_default() == bytes(tmp_path / expected)


def test_a_user_with_no_writable_home_gets_a_private_store(run_host):
    source = """
        box = deltabox.Sandbox()
        print(box.run("true").ok, box.store.path, oct(box.store.path.stat().st_mode & 0o777))
    """
    printed = run_host(source, env={"HOME": "/dev/null", "DELTABOX_HOME": "", "XDG_STATE_HOME": ""})
    assert printed == f"True /var/tmp/deltabox-{os.geteuid()} 0o700\n"


def test_a_path_and_its_store_are_one(tmp_path):
    path = tmp_path / "odd, name:with\\ everything=é"
    with deltabox.Store(path) as store, deltabox.Sandbox(store=path) as box:
        first, second = box.checkpoint("first"), box.checkpoint()
        assert store.path == path
        assert (store.checkpoints(), store.get("first"), store.get(second.id)) == ([first, second], first, second)
        with pytest.raises(deltabox.CheckpointNotFound, match="third"):
            store.get("third")


@pytest.mark.parametrize(
    ("size", "budget"), [(4096, 4096), ("512M", 2**29), ("1.5 GiB", 3 * 2**29), ("64kb", 2**16), (0, 0)]
)
def test_sizes(own_store, size, budget):
    assert deltabox.Store(own_store.path, memory=size).stats().memory_budget == budget


@pytest.mark.parametrize(("options", "hits"), [({"memory": "1G"}, 1), ({"memory": 0}, 0), ({"spares": False}, 0)])
def test_spares_follow_the_budget(tmp_path, options, hits):
    with deltabox.Store(tmp_path, **options) as store, deltabox.Sandbox(store=store) as box:
        box.run_code("x = 1")
        start = box.checkpoint()
        box.run_code("x = 2")
        store.settle()
        box.rollback(start)
        assert value(box, "x") == 1
        assert (store.stats().spare_hits, store.stats().spare_misses) == (hits, 1 - hits)


def test_a_helper_that_dies_before_it_wakes_a_spare_is_not_taken_for_a_crash_inside(tmp_path):
    others = children(os.getpid())
    with deltabox.Store(tmp_path, memory="1G") as store, deltabox.Sandbox(store=store) as box:
        box.run_code("x = 1")
        start = box.checkpoint()
        store.settle()
        [launcher] = children(os.getpid()) - others
        helper = helper_of(launcher)
        os.kill(helper, signal.SIGSTOP)
        killer = threading.Timer(0.5, os.kill, (helper, signal.SIGKILL))
        killer.start()
        threads = list(Path(f"/proc/{helper}/task").glob("*/status"))
        wait_until(lambda: all("T (stopped)" in thread.read_text() for thread in threads))
        with pytest.raises(deltabox.SandboxClosed):
            box.rollback(start)
            box.run_code("x")
        killer.join()


def test_a_sandbox_lasts_while_something_refers_to_it(own_store):
    box = deltabox.Sandbox(store=own_store)
    box.checkpoint("unreferenced")
    files = box.files
    del box
    gc.collect()
    assert files.list() == []
    del files
    gc.collect()
    assert own_store.stats().sandboxes == 0
    assert [checkpoint.name for checkpoint in own_store.checkpoints()] == ["unreferenced"]


def test_releasing_frees_the_disk(new_box, own_store):
    def big_files():
        return [path for path in own_store.path.rglob("big") if path.is_file()]

    box = new_box(store=own_store)
    output(box, "head -c 1000000 /dev/zero > big")
    start = box.checkpoint()
    box.close()
    own_store.settle()
    assert big_files()
    start.release()
    own_store.settle()
    assert not big_files()


def test_closing_ends_everything_and_the_path_can_be_used_again(own_store):
    box = deltabox.Sandbox(store=own_store)
    start = box.checkpoint()
    own_store.close()
    own_store.close()
    with pytest.raises(deltabox.SandboxClosed):
        box.run("true")
    with pytest.raises(deltabox.DeltaBoxError):
        start.fork()
    box.close()
    with deltabox.Store(own_store.path) as again, deltabox.Sandbox(store=again) as box:
        assert box.run("true").ok and again.checkpoints() == []
