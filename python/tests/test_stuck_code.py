"""Code that no interrupt stops."""

import asyncio
import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest

import deltabox
import microvms
from support import PATIENCE, execute, output, runs, value, wait_until

# Like a loop in C it runs no signal handler, but it takes no processor, and can be let go.
SETUP = """
import os, signal, time
x = 1
def stuck():
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    print("stuck")
    while not os.path.exists("go"):
        time.sleep(0.01)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
"""


@pytest.fixture
def box(box):
    execute(box, SETUP)
    return box


def assert_busy(box, **options):
    with pytest.raises(deltabox.InterpreterBusy, match=r"Try again.*roll back.*restart_interpreter"):
        box.run_code("x = 2", **options)


def assert_recovers(box):
    def answer():
        with contextlib.suppress(deltabox.InterpreterBusy):
            return value(box, "x")

    box.files.write("go", "")
    assert wait_until(answer) == 1


def press_ctrl_c(piece):
    raise KeyboardInterrupt


def test_a_loop_in_c_is_reported_and_a_rollback_gets_out(box):
    before = box.checkpoint()
    left = box.run_code("sum(range(10**12))", timeout=0.5)
    assert left.timed_out and left.running and "still running" in left.stderr
    assert_busy(box)
    assert_busy(box, timeout=0.01)
    box.rollback(before)
    stopped = box.run_code("while True: pass", timeout=0.1)
    assert stopped.timed_out and not stopped.running and value(box, "x") == 1


def test_after_ctrl_c_the_variables_are_kept_in_the_sandbox_and_its_checkpoints(box, other_store, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        box.run_code("stuck()", on_output=press_ctrl_c)
    [during_the_interrupts] = box.fork()
    assert_busy(box)
    box.checkpoint().save(tmp_path / "archive")
    others = [during_the_interrupts, *other_store.load(tmp_path / "archive").fork()]
    with ThreadPoolExecutor() as pool:
        list(pool.map(assert_busy, others))
    for each in (box, *others):
        assert_recovers(each)


def test_a_call_that_was_queued_behind_a_cancelled_coroutine_raises(box):
    async def main():
        begun = asyncio.Event()
        first = asyncio.create_task(box.aio.run_code("stuck()", on_output=lambda _: begun.set()))
        second = asyncio.create_task(box.aio.run_code("x = 2"))
        await begun.wait()
        first.cancel()
        with pytest.raises(deltabox.InterpreterBusy):
            await second

    asyncio.run(main())
    assert_recovers(box)


def test_a_restart_keeps_the_files_and_the_other_processes(box):
    execute(box, "import socket, subprocess; open('made', 'w').close(); subprocess.Popen(['sleep', '999'])")
    execute(box, listen := "import socket; port = socket.create_server(('127.0.0.1', 8000))")
    process, before = box.start("cat"), box.checkpoint()
    box.shell("y=2")
    ended = box.run_code("stuck()", on_output=lambda piece: piece.startswith("stuck") and box.restart_interpreter())
    assert (ended.error.name, ended.error.value) == ("InterpreterDied", "the interpreter was restarted")
    execute(box, listen)
    assert box.run_code("x").error.name == "NameError"
    assert box.files.exists("made") and runs(box, "sleep 999") and process.poll() is None
    assert box.shell("echo $y").stdout == "2\n"
    box.rollback(before)
    assert value(box, "x") == 1


def test_a_restart_gets_out_beside_a_checkpoint_and_under_a_limit(new_box):
    box = new_box(pids=100)
    execute(box, SETUP)
    assert box.run_code("stuck()", timeout=0.5).running

    async def main():
        await asyncio.gather(box.aio.restart_interpreter(), box.aio.checkpoint(), box.aio.restart_interpreter())

    asyncio.run(main())
    assert value(box, "'x' in dir()") is False
    box.run_code("import os; os._exit(1)")
    box.restart_interpreter()
    assert value(box, "1") == 1


def test_in_a_microvm(request, own_store):
    with microvms.using("stand-in", request), deltabox.Sandbox(isolation="microvm", store=own_store) as box:
        execute(box, SETUP)
        assert box.run_code("stuck()", timeout=0.5).running
        assert_busy(box)
        box.restart_interpreter()
        assert value(box, "'x' in dir()") is False


def test_a_shell_that_cannot_answer_is_reported_with_its_way_out(box):
    pid = box.shell("echo $$").stdout.strip()
    output(box, f"kill -STOP {pid}")
    assert box.shell("true", timeout=0.01).running
    with pytest.raises(deltabox.InterpreterBusy, match=f"kill -9 {pid}"):
        box.shell("true", timeout=0.01)
    output(box, f"kill -9 {pid}")
    wait_until(lambda: box.shell("true", timeout=PATIENCE).ok)


def test_a_shell_that_ignores_ctrl_c_is_replaced_in_a_fork_too(box):
    with pytest.raises(KeyboardInterrupt):
        box.shell("trap '' INT 62; echo stuck; while :; do sleep 1; done", on_output=press_ctrl_c)
    for each in (*box.fork(), box):
        assert "new" in each.shell("true").stderr
        assert each.shell("true").ok
