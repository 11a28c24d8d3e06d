import asyncio
import logging
import os
import re
import textwrap

import pytest

import deltabox

SECRET = "hunter2"


@pytest.fixture
def log(caplog):
    caplog.set_level(logging.DEBUG, "deltabox")
    return caplog


def steps(log, box):
    return [(r.program, r.args[1].split(" sandbox=")[0]) for r in log.records if r.sandbox_id == box.id and r.took]


def test_an_id_lasts_through_rollbacks_and_each_fork_has_its_own(box):
    first = box.id
    box.rollback(box.checkpoint())
    forks = box.fork(2)
    box.close()
    assert re.fullmatch("[0-9a-f]{16}", first) and box.id == first and first in repr(box)
    assert len({first, *(fork.id for fork in forks)}) == 3


def test_each_step_has_its_sandbox_and_its_time_by_the_end_of_its_call(tmp_path, log):
    with deltabox.Store(tmp_path, spares=False) as store, deltabox.Sandbox(store=store) as box:
        assert ("engine", "open") in steps(log, box)
        for call, action in {
            "run": lambda: box.run("sleep 0.05"),
            "checkpoint": lambda: box.checkpoint("start"),
            "rollback": lambda: box.rollback("start"),
            "file_write_as": lambda: asyncio.run(box.aio.files.write("a", "b")),
        }.items():
            log.clear()
            action()
            assert ("engine", call) in steps(log, box)
            assert "helper" in dict(steps(log, box)), call
            if call == "run":
                assert max(record.took for record in log.records) >= 0.05
        [fork] = box.fork()
        assert "helper" in dict(steps(log, fork))
        assert all(f"sandbox={fork.id}" in r.getMessage() for r in log.records if r.sandbox_id == fork.id)
    assert {record.levelno for record in log.records} == {logging.DEBUG}


def test_a_failed_step_has_its_error(box, log):
    with pytest.raises(FileNotFoundError):
        box.files.read("missing")
    assert re.search(f"engine: file_read sandbox={box.id} took=.*ms error=.*no such file", log.text)


def test_no_secret_is_logged(store, log):
    route = deltabox.Route("http://127.0.0.1:9", headers={"Authorization": SECRET})
    with deltabox.Sandbox(store=store, env={"KEY": SECRET}, network=[route]) as box:
        box.run(f"echo {SECRET}; cat", stdin=SECRET, env={"OTHER": SECRET})
        box.shell(f"echo {SECRET}")
        box.run_code(f"import urllib.request as u; x = {SECRET!r}; u.urlopen('{route.url}/?key={SECRET}')")
        box.files.write("file", SECRET)
        box.start(f"cat; echo {SECRET}").send(SECRET)
        with pytest.raises(FileNotFoundError):
            box.run(f"echo {SECRET}", cwd="missing")
        box.rollback(box.checkpoint())
        box.diff().patch()
    store.settle()
    assert box.id in log.text and SECRET not in log.text


def test_steps_are_kept_only_while_they_are_wanted(box, caplog):
    box.run("true")
    with caplog.at_level(logging.DEBUG, "deltabox"):
        box.files.exists("x")
    box.run("true")
    assert "file_exists" in caplog.text and "engine: run" not in caplog.text


def test_the_helpers_death_is_a_warning(run_host):
    source = """
        import logging, signal
        logging.basicConfig(stream=sys.stdout, format="%(name)s %(levelname)s %(message)s")
        store = deltabox.Store()
        os.kill(outside.helper_of(os.getpid()), signal.SIGKILL)
        while outside.children(os.getpid()):
            time.sleep(0.01)
        store.images()
    """
    tests = os.path.dirname(__file__)
    printed = run_host(f"import os, sys, time; sys.path.append({tests!r}); import outside" + textwrap.dedent(source))
    assert re.match('deltabox WARNING engine: the helper failed error=".*has died', printed)


QUICK = """
os.dup2(1, 2)
with deltabox.Sandbox() as box:
    box.rollback(box.checkpoint())
    box.start("sleep 100")
    box.fork(2)[0].checkpoint().persist()
    print(box.id, flush=True)
"""


def test_the_variable_sends_the_log_to_standard_error(run_host):
    printed = run_host("import os; deltabox.Store(); os.environ['DELTABOX_LOG'] = 'debug'" + QUICK)
    box = re.search("^[0-9a-f]{16}$", printed, re.MULTILINE)[0]
    for program in ("engine", "helper"):
        assert re.search(rf"^\S+Z DEBUG deltabox.{program}: .* sandbox={box} took=[\d.]+ms$", printed, re.MULTILINE)


def test_ordinary_use_prints_nothing(run_host):
    assert re.fullmatch(r"[0-9a-f]{16}\s*", run_host("import os" + QUICK))


def test_an_unknown_level_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("DELTABOX_LOG", "loud")
    with pytest.raises(ValueError, match="DELTABOX_LOG must be debug"):
        deltabox.Store(tmp_path)
