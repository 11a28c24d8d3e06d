"""Large shared memory is read and written only where it has changed, and no change gets past that."""

import logging
import os
import re

import pytest
from harness import execute, set_up

import deltabox
from skips import by_design

PAGE, SIZE, FILLED = 4096, 4 << 20, 3 << 20
KINDS = ["anonymous", "system_v", "memfd"]


@pytest.fixture
def box(tmp_path):
    with deltabox.Store(tmp_path / "store", spares=False) as store, deltabox.Sandbox(store=store) as box:
        set_up(box, "large_shared")
        yield box


def digest(box):
    return execute(box, "fixture.digest()")


def changes(box):
    return [f"fixture.CHANGES[{n}]()" for n in range(int(execute(box, "len(fixture.CHANGES)")))]


def moved(caplog, step):
    """The bytes of each such step since the last call."""
    found = [int(size) for size in re.findall(rf"{step} .*bytes=(\d+)", caplog.text)]
    caplog.clear()
    return found


def needs_marks():
    if tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) < (6, 7):
        pytest.skip(by_design("the kernel marks written pages from Linux 6.7"))


@pytest.mark.parametrize("kind", KINDS)
def test_each_change_reaches_the_next_checkpoint(box, kind):
    execute(box, f"fixture.make({kind!r})")
    box.checkpoint()
    taken = []
    for change in changes(box):
        execute(box, change)
        taken.append((change, box.checkpoint(), digest(box)))
    for change, checkpoint, expected in taken:
        box.rollback(checkpoint)
        assert digest(box) == expected, change


def test_no_change_outlives_a_rollback(box):
    execute(box, "fixture.make('anonymous')")
    for change in changes(box):
        checkpoint, expected = box.checkpoint(), digest(box)
        box.rollback(checkpoint)
        execute(box, change)
        for _ in range(2):  # the second is given the memory that was changed
            box.rollback(checkpoint)
            box.store.gc()  # which waits for the last generation to go
            assert digest(box) == expected, change
        execute(box, change)


@pytest.mark.parametrize("kind", ["anonymous", "system_v"])
def test_checkpoint_reads_what_was_written(box, caplog, kind):
    needs_marks()
    caplog.set_level(logging.DEBUG, "deltabox")
    execute(box, f"fixture.make({kind!r}); fixture.start_a_worker()")
    first = box.checkpoint()
    assert moved(caplog, "checkpoint.contents") == [FILLED]
    for _ in range(2):
        for change, size in [("store", PAGE), ("have_the_worker_write", PAGE)]:
            box.run("true")  # a process that is no fork of theirs
            execute(box, f"fixture.{change}()")
            box.checkpoint()
            assert moved(caplog, "checkpoint.contents") == [size]
        box.rollback(first)


def test_rollback_writes_what_differs(box, caplog):
    needs_marks()
    caplog.set_level(logging.DEBUG, "deltabox")
    execute(box, "fixture.make('anonymous')")
    first = box.checkpoint()
    execute(box, "fixture.have_the_kernel_write()")
    second = box.checkpoint()
    for checkpoint in (first, first, first, second):
        execute(box, "fixture.store()")
        box.rollback(checkpoint)
        box.store.gc()
    assert moved(caplog, "restore.contents") == [FILLED, FILLED, PAGE, 2 * PAGE]


def test_each_change_is_persisted_whatever_became_of_the_last(box, tmp_path):
    execute(box, "fixture.make('anonymous')")
    taken = []
    for change in ["store", "fill_a_hole", "punch", "have_the_kernel_write"]:
        execute(box, f"fixture.{change}()")
        checkpoint = box.checkpoint()
        checkpoint.persist()
        taken.append((checkpoint, digest(box)))
        if change == "punch":  # the blocks that the next would take over
            while taken:
                taken.pop()[0].release()
            box.store.gc()
    execute(box, "fixture.store()")
    last = box.checkpoint()
    last.persist()
    with deltabox.Store(tmp_path / "other", spares=False) as other:
        for checkpoint, expected in [*taken, (last, digest(box))]:
            checkpoint.save(tmp_path / "archive")
            with deltabox.load(tmp_path / "archive", store=other).fork()[0] as loaded:
                assert digest(loaded) == expected
