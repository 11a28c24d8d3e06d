"""deltabox ps, and Store.sandboxes()."""

import asyncio
import contextlib
import datetime
import json
import os
import pwd
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import deltabox
import microvms
from deltabox._cli import main
from deltabox._cli.ps import _age
from images import Entry, layer, small_root
from outside import children, helper_of
from support import execute, output, processes_of, value, wait_until

MIB = 1 << 20
USER = pwd.getpwuid(os.getuid()).pw_name
OPENS = "box = deltabox.Sandbox(); print(box.id)\n"


@pytest.fixture(scope="module")
def shared_store(tmp_path_factory):
    """Its path is too long for a socket's."""
    with deltabox.Store(tmp_path_factory.mktemp("ps") / ("long" * 50), spares=False) as store:
        yield store


@pytest.fixture
def start(start_host, store):
    """Starts another program in the store, which ends with its input."""
    return lambda source: start_host(source + "\nsys.stdin.read()", env={"DELTABOX_HOME": str(store.path)})


@pytest.fixture
def ps(capsys):
    def run(path, *options, status=0):
        assert main(["ps", "--store", str(path), *options]) == status
        printed = capsys.readouterr()
        return printed.err if status else json.loads(printed.out) if options else printed.out

    return run


def listed(store):
    found = store.sandboxes()
    assert found.not_answering == []
    return {box.id: box for box in found.live}


def sockets_of(store):
    return set(store.path.glob("deltabox-run-*/roster.sock"))


def test_the_figures_are_what_the_limits_count(new_box, workspace, store):
    (workspace / "imported").write_bytes(os.urandom(4 * MIB))
    before = datetime.datetime.now(datetime.timezone.utc)
    box = new_box(workspace)
    execute(box, "import tempfile")
    fresh = listed(store)[box.id]
    assert before <= fresh.created <= datetime.datetime.now(datetime.timezone.utc)
    assert (fresh.owner.pid, fresh.owner.user, fresh.isolation) == (os.getpid(), USER, "process")
    assert fresh.processes == 1 and fresh.disk_bytes < MIB and MIB < fresh.memory_bytes < 24 * MIB

    start = box.checkpoint()
    output(box, "head -c 2M /dev/urandom > kept; head -c 2M /dev/urandom > removed")
    box.checkpoint()
    box.files.remove("removed")
    execute(box, "held = b'x' * (32 << 20); file = tempfile.TemporaryFile(buffering=0)")
    execute(box, "file.write(held[: 1 << 20])")
    box.start(["sleep", "1000"])
    grown = listed(store)[box.id]
    assert grown.processes == 2 and 3 * MIB <= grown.disk_bytes < 4 * MIB
    assert 30 * MIB < grown.memory_bytes - fresh.memory_bytes < 44 * MIB

    box.rollback(start)
    [back] = asyncio.run(store.aio.sandboxes()).live
    assert (back.id, back.created, back.processes) == (box.id, fresh.created, 1) and back.disk_bytes < MIB
    box.close()
    assert listed(store) == {}


def test_each_program_and_forked_child_has_its_own_until_it_is_killed(start, box, store, ps):
    host = start(
        f"# \x1b[2J\n{OPENS}"
        "if not os.fork():\n"
        "    own = deltabox.Sandbox(); print(own.id, os.getpid()); sys.stdin.read(); os._exit(0)"
    )
    parents, (childs, child) = host.line(), host.line().split()
    printed = ps(store.path, "--json")
    assert (printed["store"], printed["not_answering"]) == (str(store.path), [])
    owners = [(shown["id"], shown["owner"]["pid"]) for shown in printed["sandboxes"]]
    assert owners == [(box.id, os.getpid()), (parents, host.process.pid), (childs, int(child))]
    shown = printed["sandboxes"][1]
    assert shown["owner"] == {"pid": host.process.pid, "user": USER, "command": " ".join(host.process.args)}
    assert shown["memory_bytes"] > MIB > shown["disk_bytes"] and shown["processes"] == 1 and shown["age_seconds"] > 0

    header, _, row, _, total = ps(store.path).splitlines()
    assert header.split() == ["ID", "PID", "USER", "MEMORY", "DISK", "PROCESSES", "AGE", "COMMAND"]
    assert row.split()[:3] == [parents, str(host.process.pid), USER] and r"\n# \x1b[2J\n" in row
    assert total == f"3 sandboxes in {store.path}"

    # While the helper is stopped, the directory stays locked. The child must not have kept the socket.
    [launcher] = children(host.process.pid) - {int(child)}
    with stopped(helper_of(launcher)):
        host.process.kill()
        host.process.wait()
        assert list(listed(store)) == [box.id, childs]
    host.process.stdin.close()
    wait_until(lambda: list(listed(store)) == [box.id])


@contextlib.contextmanager
def stopped(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)


def test_what_does_not_answer_is_named_and_holds_up_nothing_else(start, box, store, ps):
    own = sockets_of(store)
    earlier = start("store = deltabox.Store(); print('open')")
    earlier.line()
    [its_socket] = sockets_of(store) - own
    its_socket.unlink()  # as earlier releases have none
    # An asker that has gone must not end a program by SIGPIPE.
    asleep = start("deltabox.Store(); signal.signal(signal.SIGPIPE, signal.SIG_DFL); print('open')")
    busy = start(OPENS)
    _, busys = asleep.line(), busy.line()

    with stopped(asleep.process.pid), stopped(helper_of(busy.process.pid)), ThreadPoolExecutor() as pool:
        asking = pool.submit(store.sandboxes)
        lines, found = ps(store.path).splitlines(), asking.result()
    silent = sorted([earlier.process, asleep.process], key=lambda process: process.pid)
    assert found.not_answering == [deltabox.Program(one.pid, USER, " ".join(one.args)) for one in silent]
    assert [(one.id, one.processes) for one in found.live] == [(box.id, 1), (busys, None)]
    assert lines[2].split()[:6] == [busys, str(busy.process.pid), USER, "?", "?", "?"]
    assert lines[4].startswith(f"Not answering: PID {silent[0].pid} of {USER}")

    earlier.finish()
    assert {one.id: one.processes for one in listed(store).values()} == {box.id: 1, busys: 1}
    asleep.finish(), busy.finish()


def test_a_sandbox_is_measured_amid_checkpoints_and_rollbacks(box, store):
    execute(box, "n = 0; file = open('open', 'wb', buffering=0); file.write(b'x' * (1 << 20))")
    output(box, "mkdir many; cd many; seq 200 | xargs touch")
    figures, done = [], threading.Event()

    def watch():
        while not done.is_set():
            figures.append(listed(store)[box.id])

    with ThreadPoolExecutor() as pool:
        watching = pool.submit(watch)
        try:
            for n in range(1, 16):
                execute(box, "n += 1; open(f'step{n}', 'w').close()")
                checkpoint = box.checkpoint()
                execute(box, "n = None")
                box.rollback(checkpoint)
                assert value(box, "n") == n
        finally:
            done.set()
    watching.result()
    assert figures and all(one.processes == 1 and MIB < one.disk_bytes < 1.5 * MIB for one in figures), figures


def test_hundreds(box, store):
    forks = box.checkpoint().fork(200, processes=False)
    found = listed(store)
    assert {id: one.processes for id, one in found.items()} == {box.id: 1} | {fork.id: 0 for fork in forks}
    for fork in forks:
        fork.close()
    assert list(listed(store)) == [box.id]


def test_a_microvm_outlives_the_helper_and_a_new_helper_is_found(own_store, request):
    with deltabox.Sandbox(store=own_store) as box:
        [launcher] = processes_of(own_store) & children(os.getpid())
        (checkpoint := box.checkpoint()).evict()
        with microvms.using("stand-in", request), deltabox.Sandbox(isolation="microvm", store=own_store) as inside:
            inside.files.write("file", bytes(MIB))
            [fork] = inside.fork()
            found = listed(own_store)
            assert [one.isolation for one in found.values()] == ["process", "microvm", "microvm"]
            assert found[fork.id].owner.pid == os.getpid() and MIB <= found[fork.id].disk_bytes < 2 * MIB
            fork.close()

            os.kill(helper_of(launcher), signal.SIGKILL)
            wait_until(lambda: list(listed(own_store)) == [inside.id])
            box.rollback(checkpoint)
            assert list(listed(own_store)) == [box.id, inside.id]


def test_a_step_of_a_build_belongs_to_the_program_that_builds(store, tmp_path):
    files = small_root("/usr/bin/bash") | {"bin/sh": Entry(symlink="/usr/bin/bash")}
    (tmp_path / "root.tar").write_bytes(layer(files))
    (tmp_path / "Dockerfile").write_text("FROM ./root.tar\nRUN echo running; kill -STOP $$")

    def look(piece):
        if piece.stream == "stdout":
            raise InterruptedError(listed(store))

    with pytest.raises(InterruptedError) as raised:
        store.build(tmp_path, on_output=look)
    [step] = raised.value.args[0].values()
    assert (step.id, step.owner.pid, step.processes) == ("build", os.getpid(), 1)
    assert listed(store) == {}


def test_only_the_user_can_ask_and_no_sandbox(new_box, store):
    [path] = sockets_of(store)
    assert path.parent.stat().st_mode & 0o777 == 0o700
    box = new_box(mounts={"/host": store.path.parent})
    assert box.files.list(f"/host/{store.path.name}") == []
    # One that asks and never reads holds up nobody.
    directory = os.open(path.parent, os.O_PATH)
    with socket.socket(socket.AF_UNIX) as idle:
        idle.connect(f"/proc/self/fd/{directory}/{path.name}")
        os.close(directory)
        assert list(listed(store)) == [box.id]


def test_an_empty_or_missing_store_is_left_so(ps, tmp_path, monkeypatch, capsys):
    assert ps(tmp_path) == f"0 sandboxes in {tmp_path}\n"
    assert "there is no store" in ps(tmp_path / "typo", status=1)
    monkeypatch.setenv("DELTABOX_HOME", str(tmp_path / "default"))
    assert main(["ps", "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert printed == {"store": str(tmp_path / "default"), "sandboxes": [], "not_answering": []}
    assert os.listdir(tmp_path) == []

    (tmp_path / "deltabox-run-1").mkdir()  # a dead program's
    (tmp_path / "deltabox-run-2").touch()
    assert ps(tmp_path) == f"0 sandboxes in {tmp_path}\n"


def test_ages():
    assert list(map(_age, [0, 59, 60, 3599, 3600, 90_000])) == ["0s", "59s", "1m00s", "59m59s", "1h00m", "1d01h"]
