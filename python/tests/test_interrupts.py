"""Ctrl-C or a cancellation, at any instant of a call that makes something, leaves nothing behind."""

import asyncio
import contextlib
import dis
import functools
import gc
import itertools
import os
import sys
from pathlib import Path

import pytest

import deltabox
from support import wait_until

PACKAGE = str(Path(deltabox.__file__).parent)
# Since Python 3.11, no handler runs when one Python function returns to another. These hand the result out.
HANDING_OUT = ("_finish", "wait", "method")


class Interrupter:
    """Raises at the n-th place in DeltaBox where Python runs signal handlers: a function's start, or a call's end.

    Each place in the source counts once for each line that calls it, however long a call is polled.
    """

    def __init__(self, n):
        self.n, self.seen, self.raised, self.returning = n, set(), False, False

    def __call__(self, frame, event, argument):
        if not frame.f_code.co_filename.startswith(PACKAGE) or self.raised or in_finalizer(frame):
            return None
        frame.f_trace_opcodes = True
        returned, self.returning = self.returning, event == "return" and frame.f_code.co_name in HANDING_OUT
        if event == "call" or (event == "opcode" and not returned and frame.f_lasti in ends_of_calls(frame.f_code)):
            self.seen.add((frame.f_code, frame.f_lasti, frame.f_back.f_code, frame.f_back.f_lineno))
            if len(self.seen) > self.n:
                self.raised = True
                raise KeyboardInterrupt
        return self


def in_finalizer(frame):
    """Python drops what is raised there."""
    return frame is not None and (frame.f_code.co_name == "free_quietly" or in_finalizer(frame.f_back))


@functools.cache
def ends_of_calls(code):
    pairs = itertools.pairwise(dis.get_instructions(code))
    return {after.offset for call, after in pairs if call.opname.startswith("CALL")}


def interrupt_everywhere(make, end, check):
    end(make())
    for n in itertools.count():
        interrupter, previous = Interrupter(n), sys.gettrace()
        sys.settrace(interrupter)
        try:
            made = make()
        except KeyboardInterrupt as error:
            kept = error  # as a notebook keeps it, with all its frames
        finally:
            sys.settrace(previous)
        if not interrupter.raised:
            break
        check(kept)
    assert n > 20
    end(made)


def counts(store):
    store.settle()
    stats = store.stats()
    return stats.sandboxes, stats.checkpoints


@pytest.fixture
def store(tmp_path):
    with deltabox.Store(tmp_path / "store", spares=False) as store:
        yield store


@pytest.fixture
def box(store):
    return deltabox.Sandbox(store=store)


@pytest.fixture
def archive(box, tmp_path):
    checkpoint = box.checkpoint()
    checkpoint.save(tmp_path / "archive")
    checkpoint.release()
    return tmp_path / "archive"


def close_all(boxes):
    for box in boxes:
        box.close()


def expect(store, wanted):
    return lambda _: wait_until(lambda: counts(store) == wanted, lambda: counts(store))


def test_sandbox(store):
    interrupt_everywhere(lambda: deltabox.Sandbox(store=store), deltabox.Sandbox.close, expect(store, (0, 0)))


def test_fork(box, store):
    interrupt_everywhere(lambda: box.fork(2), close_all, expect(store, (1, 0)))


def test_checkpoint(box, store):
    interrupt_everywhere(box.checkpoint, deltabox.Checkpoint.release, expect(store, (1, 0)))


def test_load(store, archive):
    interrupt_everywhere(lambda: store.load(archive), deltabox.Checkpoint.release, expect(store, (1, 0)))


def test_load_of_what_the_store_has_takes_nothing_away(store, archive):
    kept = store.load(archive)
    interrupt_everywhere(lambda: store.load(archive), kept.__eq__, expect(store, (1, 1)))


def test_start(box, store):
    def is_gone(_):
        store.settle()
        wait_until(lambda: len(box.processes()) == alone)

    alone = len(box.processes())
    interrupt_everywhere(lambda: box.start("exec sleep 999"), deltabox.Process.kill, is_gone)


def test_persist_and_save(box, store, tmp_path):
    def is_consistent(_):
        assert os.listdir(tmp_path / "saved") in ([], ["archive"])
        assert not checkpoint.persisted or checkpoint.id in store.usage().checkpoints

    (tmp_path / "saved").mkdir()
    checkpoint, descriptors = box.checkpoint(), lambda: [fd for fd in Path("/proc/self/fd").iterdir() if is_event(fd)]
    before = descriptors()
    interrupt_everywhere(checkpoint.persist, id, is_consistent)
    interrupt_everywhere(lambda: checkpoint.save(tmp_path / "saved/archive", on_progress=max), id, is_consistent)
    checkpoint.release()
    store.settle()
    store.gc()
    assert not store.usage().checkpoints and descriptors() == before


def is_event(descriptor):
    with contextlib.suppress(FileNotFoundError):
        return "eventfd" in os.readlink(descriptor)


def test_trial(box, store):
    def attempt():
        with box.trial():
            untraced = sys.gettrace()
            sys.settrace(None)
            box.files.write("tried", "")
            sys.settrace(untraced)

    def check(error):
        if box.files.exists("tried"):
            missed.append(error)
            box.files.remove("tried")
        wait_until(lambda: counts(store) <= (1, len(missed)))

    missed = []
    interrupt_everywhere(attempt, id, check)
    # Nothing in Python can catch an interrupt that comes before the first line of __exit__.
    assert len(missed) == 1
    box.files.write("later", "")
    missed.clear()
    gc.collect()
    assert counts(store) == (1, 0) and box.files.exists("later")


@pytest.mark.parametrize("finished", [False, True])
def test_a_cancelled_coroutine(box, store, archive, finished):
    async def try_out():
        async with box.aio.trial():
            await asyncio.Event().wait()

    async def cancel(coroutine):
        task = asyncio.ensure_future(coroutine)
        await asyncio.sleep(0)
        if finished:
            store.settle()  # the result is ready, and the task has not woken yet
        if not task.cancel():
            pytest.fail("the call ended before its first wait")
        with pytest.raises(asyncio.CancelledError):
            await task

    for coroutine in (box.aio.fork(2), box.aio.checkpoint(), store.aio.load(archive), try_out()):
        asyncio.run(cancel(coroutine))
        expect(store, (1, 0))(None)
