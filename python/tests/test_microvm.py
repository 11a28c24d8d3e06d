"""The API through a microVM's agent. The tests that need a real machine are in test_microvm_forks.py."""

import asyncio
import os
import signal
import socket

import pytest

import deltabox
import microvms
from skips import by_design
from support import PATIENCE, descendants, execute, live_processes, output, read_until, tree, value, wait_until
from web import serving


@pytest.fixture(scope="module", params=microvms.KINDS)
def kind(request):
    with microvms.using(request.param, request):
        yield request.param


@pytest.fixture(scope="module")
def started(kind, shared_store):
    with deltabox.Sandbox(isolation="microvm", store=shared_store) as box:
        execute(box, "number = 1")
        checkpoint = box.checkpoint()
    yield checkpoint
    checkpoint.release()


@pytest.fixture
def vm(started, store):
    with started.fork()[0] as box:
        yield box


def test_files_and_processes_roll_back_and_fork_in_one_machine(vm):
    machines = microvms.monitors()
    output(vm, "echo one > file")
    vm.shell("kept=yes")
    first = vm.checkpoint("first")
    execute(vm, "number = 2; open('file', 'w').write('two')")
    second = vm.checkpoint()
    assert second.parent == first and vm.diff(first).changed == ["file"]
    vm.rollback("first")
    assert (value(vm, "number"), vm.files.read("file"), vm.shell("echo $kept").stdout) == (1, "one\n", "yes\n")
    left, right = second.fork(2)
    with left, right:
        execute(left, "number = 3")
        assert (value(right, "number"), right.files.read("file")) == (2, "two")
    assert microvms.monitors() <= machines


def test_commands_stream_time_out_and_are_cancelled(vm):
    pieces = []
    result = vm.run("cat; echo bad >&2; exit 3", stdin="given", on_output=lambda *piece: pieces.append(piece))
    assert (result.stdout, result.stderr, result.exit_code) == ("given", "bad\n", 3) and len(pieces) == 2
    assert vm.run("sleep 100", timeout=0.1).timed_out
    with pytest.raises(asyncio.TimeoutError):
        asyncio.run(asyncio.wait_for(vm.aio.run("sleep 101"), 0.5))
    wait_until(lambda: not any("sleep" in process.command for process in vm.processes()))
    process = vm.start("cat")
    process.send("echo\n")
    assert read_until(process, "\n") == "echo\n"
    process.kill()
    assert process.wait(PATIENCE) not in (None, 0)


def test_files_pass_unchanged_and_errors_keep_their_kind(vm, workspace, tmp_path):
    (workspace / os.fsdecode(b"\xff odd")).write_bytes(b"caf\xe9\r\n" + os.urandom(1 << 20))
    (workspace / "link").symlink_to("/etc/passwd")
    vm.files.upload(workspace, "copy")
    vm.files.download("copy", tmp_path / "back")
    assert tree(tmp_path / "back") == tree(workspace)
    with pytest.raises(FileNotFoundError, match="absent"):
        vm.files.download("absent", tmp_path / "nothing")
    with pytest.raises(FileNotFoundError, match="absent"):
        vm.files.upload(tmp_path / "absent", "nothing")
    execute(vm, "held = open('/proc/self/ns/uts')")
    with pytest.raises(deltabox.UnsupportedState, match="namespace"):
        vm.checkpoint()


def test_a_workdir_and_processors_are_given_and_mounts_are_refused(kind, new_box, workspace):
    with new_box(workspace, isolation="microvm", workdir="/testbed", cpus=1).fork()[0] as fork:
        assert output(fork, "pwd; nproc; echo > README") == "/testbed\n1\n" and fork.diff().changed == ["README"]
    with pytest.raises(deltabox.HostUnsupported, match="microVM cannot have mounts"):
        new_box(isolation="microvm", mounts={"/data": workspace})


def test_a_port_is_exposed(vm):
    server = "import socket; s = socket.create_server(('127.0.0.1', 8000))"
    execute(vm, server)
    with socket.create_connection(vm.expose(8000), PATIENCE) as client:
        client.sendall(b"ping")
        execute(vm, "c = s.accept()[0]; c.sendall(c.recv(4).upper()); c.close()")
        assert client.makefile("rb").read() == b"PING"


def test_the_proxy_and_its_keys_stay_on_the_host(kind, new_box, workspace, server):
    route = deltabox.Route(f"http://{server.address}", headers={"X-Key": "secret"})
    box = new_box(workspace, isolation="microvm", network=[route])
    assert box.files.read("README") == "hello\n" and "secret" not in output(box, "env")
    with serving() as other:
        get = r"(printf 'GET http://{}/ HTTP/1.0\r\n\r\n' >&0; cat) <>/dev/tcp/127.255.255.254/61080"
        assert box.shell(get.format(server.address), timeout=PATIENCE).stdout.endswith("first, second")
        assert " 403 " in box.shell(get.format(other.address), timeout=PATIENCE).stdout
        assert not other.requests
    assert server.requests[0][2]["X-Key"] == "secret"


def test_a_checkpoint_outlives_its_machine_and_moves_to_another(kind, tmp_path):
    with deltabox.Store(tmp_path / "store") as store:
        box = deltabox.Sandbox(isolation="microvm", store=store)
        box.shell("kept=first; echo text > file")
        box.checkpoint("persisted").persist()
        box.shell("kept=second")
        box.checkpoint().save(tmp_path / "saved")
    with deltabox.Store(tmp_path / "store") as store:
        (box,) = store.get("persisted").fork()
        assert box.shell("echo $kept; cat file").stdout == "first\ntext\n"
        box.rollback(store.load(tmp_path / "saved"))
        assert box.shell("echo $kept").stdout == "second\n"
        store.get("persisted").release()
        assert not list((store.path / "deltabox-microvm").iterdir())


def test_a_damaged_or_newer_archive_is_refused(vm, other_store, tmp_path):
    path = tmp_path / "saved"
    with vm.trial():
        vm.checkpoint().save(path)
    whole = path.read_bytes()
    for damaged, error, words in [
        (whole.replace(b'"cpus":', b'"cpuz":', 1), deltabox.CorruptCheckpoint, "its record"),
        (whole.replace(b"checkpoint 1", b"checkpoint 2", 1), deltabox.HostUnsupported, "upgrade"),
        (whole[: len(whole) // 2], deltabox.CorruptCheckpoint, "truncated"),
    ]:
        path.write_bytes(damaged)
        with pytest.raises(error, match=words):
            other_store.load(path)
    assert other_store.checkpoints() == []


def test_no_state_crosses_between_a_machine_and_the_host(vm, new_box):
    local = new_box()
    for box, other in (vm, local), (local, vm):
        with pytest.raises(deltabox.HostUnsupported, match="microVM"):
            box.rollback(other.checkpoint())
    with pytest.raises(deltabox.HostUnsupported, match='isolation="microvm"'):
        local.fork(isolate=True)
    assert value(vm, "number") == 1


@pytest.mark.parametrize("end", ["closed", "killed"])
def test_a_machine_leaves_nothing_behind(kind, own_store, end):
    others = microvms.monitors()
    box = deltabox.Sandbox(isolation="microvm", store=own_store)
    (monitor,) = microvms.monitors() - others
    running, sleeper = descendants(monitor), box.start("sleep 1000")
    if end == "killed":
        os.kill(monitor, signal.SIGKILL)
        for call in (sleeper.wait, box.checkpoint):
            with pytest.raises(deltabox.SandboxClosed, match="the microVM has stopped"):
                call()
    box.close()
    own_store.settle()
    wait_until(lambda: running.isdisjoint(live_processes()))
    assert monitor not in microvms.monitors() and not list(own_store.path.glob("deltabox-run-*/vm-*"))


def test_a_killed_program_leaves_no_machine_behind(kind, start_host):
    host = start_host(f"""
        if {kind!r} == "stand-in":
            deltabox._sandbox.base_for = lambda *arguments: {microvms.EMPTY_BASE!r}
        box = deltabox.Sandbox(isolation="microvm")
        print("started")
        input()
    """)
    assert host.line() == "started"
    running = descendants(host.process.pid)
    host.process.kill()
    wait_until(lambda: running.isdisjoint(live_processes()))
    assert not list(host.store.glob("deltabox-run-*/vm-*"))


def test_a_new_budget_reaches_a_running_machine(kind, own_store):
    box = deltabox.Sandbox(isolation="microvm", store=own_store)
    box.start("sleep 1000")
    checkpoint = box.checkpoint()
    assert checkpoint.warm
    deltabox.Store(own_store.path, memory=1).settle()
    assert not checkpoint.warm


def test_a_failed_snapshot_leaves_the_source_as_it_was(vm, kind):
    if kind != "stand-in":
        pytest.skip(by_design("only the stand-in's snapshots fail"))
    echo, before = vm.start("cat"), vm.store.checkpoints()
    with pytest.raises(deltabox.DeltaBoxError, match="takes no snapshots"):
        vm.fork(isolate=True)
    echo.send("still here\n")
    assert read_until(echo, "\n") == "still here\n" and vm.store.checkpoints() == before
