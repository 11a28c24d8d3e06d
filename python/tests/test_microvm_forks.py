"""Isolated forks, and the rest of what only a real Firecracker shows."""

import os
import signal
import socket
import time
from pathlib import Path

import pytest

import deltabox
import microvms
from images import small_root
from skips import by_design
from support import PATIENCE, descendants, execute, live_processes, output, read_until, value, wait_until


@pytest.fixture(scope="module", autouse=True)
def firecracker(request):
    with microvms.using("firecracker", request):
        yield


@pytest.fixture(scope="module")
def source(firecracker, shared_store):
    with deltabox.Sandbox(isolation="microvm", store=shared_store) as box:
        execute(box, "import os, time; heap = bytearray(os.urandom(4 << 20)); import zlib")
        yield box


def state(box):
    return value(box, "zlib.crc32(heap), open('file').read()")


def change(box, text):
    execute(box, f"heap[len({text!r}) << 16] ^= 255; open('file', 'w').write({text!r})")
    return state(box)


def test_the_sandbox_has_a_kernel_of_its_own_with_deltafs(source):
    assert output(source, "cat /proc/sys/kernel/random/boot_id") != Path("/proc/sys/kernel/random/boot_id").read_text()
    assert ",switchable" in output(source, "cat /proc/self/mounts")


def test_firecracker_is_jailed_where_it_can_be(source):
    if os.geteuid() != 0 or not os.environ.get("DELTABOX_JAILER"):
        pytest.skip(by_design("the jailer needs root, and this test DELTABOX_JAILER"))
    jailed = [pid for monitor in microvms.monitors() for pid, _ in descendants(monitor)]
    assert jailed
    for pid in jailed:
        assert os.stat(f"/proc/{pid}/task").st_uid > 1 << 30 and not os.path.exists(f"/proc/{pid}/root/usr")


def test_each_fork_has_its_own_machine_disk_entropy_and_the_right_time(source, store):
    wanted, before = change(source, "source"), microvms.monitors()
    running_for = value(source, "time.monotonic()")
    left, right = source.fork(2, isolate=True)
    with left, right:
        assert len(microvms.monitors() - before) == 2 and state(left) == state(right) == wanted
        assert len({value(box, "os.urandom(16)") for box in (source, left, right)}) == 3
        for box in (source, left, right):
            earliest, told = time.time(), value(box, "time.time()")
            # The clock is set a message's journey late. Left alone, it would lack the whole restore.
            assert earliest - 1 < told < time.time() + 1
            assert value(box, "time.monotonic()") > running_for
        saved = left.checkpoint()
        assert change(left, "left") != state(right) == state(source) == wanted
        left.rollback(saved)
        assert state(left) == wanted
    saved.release()
    store.settle()
    assert microvms.monitors() <= before


def test_a_chain_of_diffs_is_restored(source, store):
    ancestor, first = change(source, "ancestor"), source.checkpoint()
    box = source
    for text in ("a", "bb", "ccc"):
        wanted = change(box, text)
        parent, (box,) = box, box.fork(isolate=True)
        if parent is not source:
            parent.close()
        assert state(box) == wanted
    with box:
        box.rollback(first)
        assert state(box) == ancestor


def test_the_sources_calls_and_connections_go_on(source):
    execute(source, "import socket; s = socket.create_server(('127.0.0.1', 8000))")
    echo = source.start("cat")
    with socket.create_connection(source.expose(8000), PATIENCE) as client:
        execute(source, "c = s.accept()[0]")
        source.fork(isolate=True)[0].close()
        client.sendall(b"ping")
        execute(source, "c.sendall(c.recv(4).upper()); c.close(); s.close()")
        assert client.makefile("rb").read() == b"PING"
    echo.send("still here\n")
    assert read_until(echo, "\n") == "still here\n"
    echo.kill()


def test_a_machine_fails_when_its_page_server_dies(source, store):
    source.fork(isolate=True)[0].close()  # the first snapshot needs no server
    store.settle()
    wanted, before = change(source, "source"), microvms.monitors()
    with source.fork(isolate=True)[0] as box:
        (server,) = microvms.monitors() - before
        assert "anon_inode:[userfaultfd]" in map(os.readlink, Path(f"/proc/{server}/fd").iterdir())
        machine = descendants(server)
        os.kill(server, signal.SIGKILL)
        with pytest.raises(deltabox.SandboxClosed, match="page server"):
            box.run("true")
        wait_until(lambda: machine.isdisjoint(live_processes()))
    assert state(source) == wanted


def test_limits_hold(new_box):
    box = new_box(isolation="microvm", memory="64M", pids=20)
    assert box.run("tail /dev/zero", timeout=PATIENCE).exceeded == "memory"
    assert output(box, "echo alive") == "alive\n"


def test_an_image_is_a_base(new_box, monkeypatch, tmp_path):
    guest = tmp_path / "guest"
    guest.mkdir()
    for shared in Path(os.environ["DELTABOX_GUEST"]).iterdir():
        (guest / shared.name).symlink_to(shared)
    monkeypatch.setenv("DELTABOX_GUEST", str(guest))
    for name, entry in small_root("/bin/sh").items():
        (path := tmp_path / "image" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(entry.data)
        path.chmod(entry.mode)
    box = new_box(isolation="microvm", image=tmp_path / "image")
    with box.trial():
        output(box, "echo new > /installed")
    assert output(box, "echo /installed* /usr/bin/python*") == "/installed* /usr/bin/python*\n"
