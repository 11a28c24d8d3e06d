"""Whom the OOM killer would pick. No test here uses memory up."""

from pathlib import Path

import pytest

import deltabox
from support import execute, output, processes_of, require_criu, value

OWN = Path("/proc/self/oom_score_adj").read_text()
ASK = "open('/proc/self/oom_score_adj').read()"


def read(pid, name):
    return Path("/proc", str(pid), name).read_text()


def scores(store):
    """Of its processes: those inside sandboxes, and the others that hold memory of their own."""
    inside, outside = {}, {}
    for pid in processes_of(store):
        levels = read(pid, "status").partition("NSpid:")[2].partition("\n")[0].split()
        own_levels = read("self", "status").partition("NSpid:")[2].partition("\n")[0].split()
        is_workload = len(levels) == len(own_levels) + 2 and levels[-1] != "1"
        (inside if is_workload else outside)[pid] = (read(pid, "oom_score_adj"), int(read(pid, "oom_score")))
    return inside, outside


@pytest.mark.parametrize("engine", ["fork", "criu"])
def test_the_workload_goes_first_and_templates_stay(engine, tmp_path):
    if engine == "criu":
        require_criu()
    with deltabox.Store(tmp_path / "store", spares=False) as store:
        box = deltabox.Sandbox(store=store, engine=engine)
        execute(box, "large = b'x' * (30 << 20)")
        box.start(
            "exec python3 -c 'import time; large = b\"x\" * (20 << 20); print(flush=True); time.sleep(999)'"
        ).read(30)
        first = box.checkpoint()
        box.rollback(first)
        execute(box, "more = 1")
        second = box.checkpoint()
        first.evict()
        boxes = [box, *first.fork(), *second.fork()]
        store.settle()
        for one in boxes:
            assert value(one, ASK) == output(one, "cat /proc/self/oom_score_adj") == "1000\n"
            assert one.shell("cat /proc/self/oom_score_adj").stdout == "1000\n"
        inside, _ = scores(store)
        assert len(inside) >= 6 and {adjustment for adjustment, _ in inside.values()} == {"1000\n"}
        for one in boxes:
            one.close()
        store.settle()
        left, outside = scores(store)
        assert not left and {adjustment for adjustment, _ in outside.values()} == {OWN}
        spared = [int(read("self", "oom_score")), *(score for _, score in outside.values())]
        assert max(spared) < min(score for _, score in inside.values()) or int(OWN) > 900


def test_a_workloads_own_choice_lasts(own_store):
    chosen = f"{max(int(OWN), 0) + 1}\n"
    with deltabox.Sandbox(store=own_store) as box:
        execute(box, f"open('/proc/self/oom_score_adj', 'w').write({chosen!r})")
        checkpoint = box.checkpoint()
        assert value(box, ASK) == chosen
        box.rollback(checkpoint)
        assert value(box, ASK) == chosen
