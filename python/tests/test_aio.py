"""The calls as coroutines."""

import asyncio
import inspect
import os
import threading

import pytest

import deltabox
from support import PATIENCE, runs, value, wait_until


@pytest.mark.parametrize("name", ["Sandbox", "Files", "Process", "Checkpoint"])
def test_every_call_has_a_twin(name):
    def calls(kind):
        functions = inspect.getmembers(kind, inspect.isfunction)
        return {name: inspect.signature(call).parameters for name, call in functions if not name.startswith("_")}

    assert calls(getattr(deltabox, f"Async{name}")) == calls(getattr(deltabox, name))


def test_a_whole_search(box, tmp_path):
    async def main():
        await box.aio.run_code("x = 1")
        await box.aio.files.write("x", "1")
        start = await box.aio.checkpoint("start")
        assert (await box.aio.run("cat > x", stdin="2")).ok
        async with box.aio.trial():
            await box.aio.files.remove("x")
            assert not await box.aio.files.exists("x")
        assert await box.aio.files.read("x") == "2"
        await box.aio.rollback("start")
        for fork in [*await start.aio.fork(2), *await box.aio.fork()]:
            async with fork:
                assert ((await fork.aio.run_code("x")).text, (await fork.aio.shell("cat x")).stdout) == ("1", "1")
            with pytest.raises(deltabox.SandboxClosed):
                await fork.aio.processes()
        await start.aio.release()
        with pytest.raises(deltabox.CheckpointNotFound):
            await box.aio.rollback(start)
        await box.aio.files.download("x", tmp_path / "x")
        await box.aio.files.upload(tmp_path / "x", "src/x")
        assert await box.aio.files.list("src") == ["answer.py", "x"]

    asyncio.run(main())


def test_a_process(box):
    async def main():
        process = await box.aio.start("cat")
        await process.aio.send("hello")
        assert (await process.aio.read(PATIENCE), await process.aio.poll()) == ("hello", None)
        await process.aio.kill()
        assert await process.aio.wait() == -9

    asyncio.run(main())


def test_waiting_calls_hold_no_thread(box):
    count = 60

    async def main():
        box.run("mkfifo gate")
        waiting = asyncio.Semaphore(0)
        threads, tasks = threading.active_count(), len(os.listdir("/proc/self/task"))
        command = "exec 3<>gate; echo; read -n1 <&3"
        calls = asyncio.gather(*(box.aio.run(command, on_output=lambda _: waiting.release()) for _ in range(count)))
        for _ in range(count):
            await asyncio.wait_for(waiting.acquire(), PATIENCE)
        assert threading.active_count() == threads
        assert len(os.listdir("/proc/self/task")) < tasks + count / 2
        await box.aio.run(f"printf %{count}s > gate")
        assert [result.ok for result in await calls] == [True] * count

    asyncio.run(main())


def test_on_output_may_be_a_coroutine(box):
    async def on_output(piece):
        await box.aio.files.write("seen", piece)

    command = "printf é; until [ -s seen ]; do sleep 0.01; done; cat seen"
    assert asyncio.run(box.aio.run(command, timeout=PATIENCE, on_output=on_output)).stdout == "éé"


async def cancel_once_started(start):
    started = asyncio.Event()
    task = asyncio.create_task(start(lambda _: started.set()))
    await asyncio.wait_for(started.wait(), PATIENCE)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


def test_cancelling_kills_a_command(box):
    asyncio.run(cancel_once_started(lambda seen: box.aio.run("echo; exec sleep 1000", on_output=seen)))
    wait_until(lambda: not any("sleep 1000" in process.command for process in box.processes()))


def test_cancelling_code_keeps_the_variables(box):
    asyncio.run(cancel_once_started(lambda seen: box.aio.run_code("x = 1; print()\nwhile 1: pass", on_output=seen)))
    assert value(box, "x") == 1


def test_a_cancelled_trial_is_still_undone(box):
    async def attempt(seen):
        async with box.aio.trial():
            await box.aio.run("touch debris; echo; sleep 1000", on_output=seen)

    asyncio.run(cancel_once_started(attempt))
    assert not box.files.exists("debris") and not runs(box, "sleep 1000")


def test_a_cancelled_fork_leaves_no_sandbox(new_box, own_store):
    box = new_box(store=own_store)
    box.run_code("1")

    async def main():
        task = asyncio.create_task(box.aio.fork(16))
        await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])

    asyncio.run(main())
    own_store.settle()
    wait_until(lambda: (own_store.stats().sandboxes, own_store.stats().checkpoints) == (1, 0), own_store.stats)


def test_calls_leak_no_descriptor(box):
    async def main():
        await box.aio.run_code("import time")
        before = len(os.listdir("/proc/self/fd"))
        for _ in range(50):
            await box.aio.run_code("time.sleep(0.001)")
        wait_until(lambda: len(os.listdir("/proc/self/fd")) <= before)

    asyncio.run(main())
