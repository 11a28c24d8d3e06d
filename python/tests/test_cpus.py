"""`cpus=`: how many processors a sandbox may use, and sees."""

import os

import pytest

import skips
from support import execute, output, require_criu, value

HOST = os.sched_getaffinity(0)
pytestmark = pytest.mark.skipif(len(HOST) < 2, reason=skips.by_design("it takes two processors to tell"))

THREAD = "import os, threading, time; t = threading.Thread(target=time.sleep, args=(999,), daemon=True); t.start()"
ALLOWED = "grep -h Cpus_allowed_list /proc/[0-9]*/task/*/status | cut -f2 | sort -u"


def only_processor(box):
    """The one that every task has, and that every way of counting finds."""
    counts = output(box, "nproc; getconf _NPROCESSORS_ONLN; grep -c ^processor /proc/cpuinfo")
    assert counts.split() == ["1"] * 3
    assert value(box, "import os; os.cpu_count(), len(os.sched_getaffinity(0))") == (1, 1)
    return int(output(box, ALLOWED))


@pytest.mark.parametrize("engine", ["fork", "criu"])
def test_the_limit_holds_and_forks_spread(new_box, engine):
    if engine == "criu":
        require_criu()
    box = new_box(cpus=1, engine=engine)
    execute(box, THREAD)
    box.start("sleep 999")
    own = only_processor(box)
    checkpoint = box.checkpoint()
    assert only_processor(box) == own
    box.store.settle()  # so that a spare is woken
    box.rollback(checkpoint)
    assert only_processor(box) == own
    with checkpoint.fork()[0] as fork, checkpoint.fork(processes=False)[0] as files_alone:
        assert only_processor(fork) != own
        only_processor(files_alone)


def test_it_holds_beside_another_limit(new_box):
    box = new_box(cpus=1, memory="1G")
    checkpoint = box.checkpoint()
    box.rollback(checkpoint)
    with checkpoint.fork()[0] as fork:
        assert only_processor(fork) != only_processor(box)


def test_a_sandbox_keeps_its_own_limit_at_any_checkpoint(new_box, other_store, tmp_path):
    limited, free = new_box(cpus=1), new_box()
    execute(limited, THREAD)
    own, of_limited = only_processor(limited), limited.checkpoint()
    limited.rollback(free.checkpoint())
    assert only_processor(limited) == own
    free.rollback(of_limited)
    assert value(free, "os.sched_getaffinity(0), os.sched_getaffinity(t.native_id)") == (HOST, HOST)
    assert value(free, "os.cpu_count()") == os.cpu_count() and output(free, "nproc") == f"{len(HOST)}\n"
    of_limited.save(tmp_path / "archive")
    os.sched_setaffinity(0, HOST - {own})  # as on a machine without that processor
    try:
        [loaded] = other_store.load(tmp_path / "archive").fork()
    finally:
        os.sched_setaffinity(0, HOST)
    assert only_processor(loaded) != own


def test_a_process_cannot_widen_its_set(new_box):
    box = new_box(cpus=1)
    execute(box, THREAD)
    own = only_processor(box)
    for wanted in (HOST, HOST - {own}, {own}):
        execute(box, f"os.sched_setaffinity(0, {wanted}); os.sched_setaffinity(t.native_id, {wanted})")
    assert output(box, f"taskset -c {min(HOST - {own})} nproc") == "1\n"
    assert box.run_code("os.sched_setaffinity(0, [1000])").error.name == "OSError"
    assert box.run_code(f"os.sched_setaffinity(99999, {HOST})").error.name == "ProcessLookupError"
    assert box.run_code(f"os.sched_setaffinity(1, {HOST})").error.name == "PermissionError"
    assert only_processor(box) == own


def test_more_than_the_host_has_is_capped_and_a_narrower_choice_is_kept(new_box):
    box = new_box(cpus=10_000)
    assert output(box, "nproc") == f"{len(HOST)}\n"
    execute(box, f"import os; os.sched_setaffinity(0, [{max(HOST)}])")
    box.rollback(box.checkpoint())
    assert value(box, "os.sched_getaffinity(0)") == {max(HOST)}


@pytest.mark.parametrize(("cpus", "error"), [(0, ValueError), (-1, ValueError), (1.5, TypeError), ("2", TypeError)])
def test_a_bad_number_is_refused(new_box, cpus, error):
    with pytest.raises(error, match="cpus"):
        new_box(cpus=cpus)
