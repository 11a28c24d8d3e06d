"""What an earlier release stored opens whole, and can be used. `make test-released` builds that release."""

import os
import subprocess
import sys
from pathlib import Path
from string import ascii_lowercase

import pytest

import deltabox
import released
from conformance import harness
from skips import by_design
from support import execute, output, value

RELEASED = os.environ.get("DELTABOX_RELEASED", "")
pytestmark = pytest.mark.skipif(
    not RELEASED, reason=by_design("it needs the earlier release that `make test-released` builds")
)

FIXTURES = released.fixtures_in(Path(RELEASED, "python/tests/conformance/fixtures")) if RELEASED else ["none"]
LINKS = [("src/answer.py", "answer-link"), ("made", "src/made-link"), ("one-link", "renamed/one")]
# A restore lowers these to the sandboxes' share, and a fixture checks that its limits stay.
WITHIN_THE_SHARE = ["prlimit", "--nproc=2048", "--sigpending=2048", "--msgqueue=65536"]


def write_with_release(directory, what):
    # Run by its path, the script's own directory would hide the release's test helpers.
    python = Path(RELEASED, "python")
    done = subprocess.run(
        [*WITHIN_THE_SHARE, sys.executable, "-c", Path(released.__file__).read_text(), directory, what],
        cwd=python / "tests",
        env={**os.environ, "PYTHONPATH": str(python)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert Path(done.stdout.strip()).samefile(RELEASED), "another version has written the store"
    return directory


@pytest.fixture(scope="module")
def steps(tmp_path_factory):
    return write_with_release(tmp_path_factory.mktemp("steps"), "steps")


@pytest.fixture(scope="module")
def fixtures(tmp_path_factory):
    directory = write_with_release(tmp_path_factory.mktemp("fixtures"), "fixtures")
    with deltabox.Store(directory / "store", spares=False) as store:
        yield store


def assert_steps(box, count):
    """The open files, the mapping and the databases hold that many steps, by descriptor and by path."""
    letters = ascii_lowercase[:count]
    assert output(box, f"cat log src/moved; head -c {count} mapped") == letters * 3
    assert output(box, "cat steps/* | wc -c; ls README deleted directory before-the-move 2>&- | wc -l").split() == [
        str(len("".join(map(str, range(count))))),
        "0",
    ]
    held = f"[os.pread(file.fileno(), 99, 0) for file in (moved, deleted)] + [mapped[:{count}]]"
    assert value(box, held) == [letters.encode()] * 3
    same = "[os.path.samestat(os.fstat(f.fileno()), os.stat(p)) for f, p in [(log, 'log'), (moved, 'src/moved')]]"
    assert value(box, same) == [True, True]
    for database in ("databases['wal']", "databases['delete']"):
        assert value(box, f"[n for n, in {database}.execute('select n from steps')]") == list(range(count))
        assert value(box, f"{database}.execute('pragma integrity_check').fetchall()") == [("ok",)]
    # In another process: the release kept no inode numbers, by which SQLite joins two connections of one.
    reader = "import sqlite3; print(*sqlite3.connect('wal.db').execute('select count(*) from steps').fetchone())"
    assert output(box, ["python3", "-c", reader]) == f"{count}\n"


def use(box, turn):
    """Checks and changes every part of the state, for which this is that turn since it was stored."""
    count = released.STEPS + turn
    assert_steps(box, count)
    # The release kept no inode numbers, and without them a connection with a rollback journal cannot write.
    execute(box, "databases['delete'] = sqlite3.connect('delete.db', isolation_level=None)")
    execute(box, f"step({count})")
    assert_steps(box, count + 1)
    assert value(box, "asked.put(1); words, answered.get(), len(os.listdir('/proc/self/task')) > 2, visit()") == (
        ["kept"],
        101 + turn,
        True,
        b"visit %d" % (turn + 2),
    )
    left, interval = value(box, "signal.getitimer(signal.ITIMER_REAL)")
    assert 999_000 < left < 1e6 and interval == 5
    assert box.shell("twice $word; pwd; jobs -r | wc -l").stdout == "keptkept\n/workspace/steps\n1\n"
    for one, other in LINKS:
        written = output(box, f"echo {turn} >> {one}; tail -n {turn + 1} {other}; test {one} -ef {other}")
        assert written.split() == [str(n) for n in range(turn + 1)]
        assert output(box, f"stat -c %h {one} {other}") == "2\n2\n"


@pytest.mark.parametrize("source", ["store", "archive"])
def test_live_processes_go_on(steps, source, own_store, other_store, tmp_path):
    name = f"step-{released.STEPS - 1}"
    with deltabox.Store(steps / "store") as old_store:
        stored = old_store.get(name) if source == "store" else own_store.load(steps / f"{name}.deltabox")
        [box] = stored.fork()
        use(box, 0)
        later = box.checkpoint()
        use(box, 1)
        box.rollback(later)
        use(box, 1)
        box.checkpoint().save(tmp_path / "again")
        box.rollback(stored)
        use(box, 0)
    use(other_store.load(tmp_path / "again").fork()[0], 2)


def test_a_waiting_thread_goes_on_and_its_process_gets_users(tmp_path, store):
    stored = store.load(write_with_release(tmp_path, "waiting") / "waiting.deltabox")
    with stored.fork()[0] as box:
        assert output(box, "head -c 6 fifo") == "opened"
        execute(box, "os.chmod('.', 0o777); os.seteuid(7); os.mkdir('made'); os.seteuid(0)")
        box.rollback(box.checkpoint())
        assert value(box, "os.stat('made').st_uid") == 7


def test_cpu_times_go_on_from_the_next_checkpoint(steps):
    with deltabox.Store(steps / "store") as store, store.get("step-0").fork()[0] as box:
        execute(box, "import time\nwhile time.process_time() < 0.1: pass")
        box.rollback(box.checkpoint())
        ticks = "sum(map(int, open('/proc/self/stat').read().split()[13:15]))"
        assert min(value(box, f"time.process_time(), sum(os.times()[:2]), {ticks} / 100")) > 0.07


def test_its_interpreter_sets_and_gets_variables(steps):
    with deltabox.Store(steps / "store") as store, store.get("step-0").fork()[0] as box:
        box.set("given", (1, b"\xff"))
        assert (box.get("given"), box.get("words")) == ((1, b"\xff"), ["kept"])
        with pytest.raises(NameError):
            box.get("absent")


def test_each_persisted_step_opens_after_a_collection(steps):
    with deltabox.Store(steps / "store") as store:
        store.gc()
        assert not store.usage().damaged
        for n in range(released.STEPS):
            with store.get(f"step-{n}").fork()[0] as box:
                execute(box, "log.write(b'+')")
                assert output(box, "cat log") == ascii_lowercase[: n + 1] + "+"


@pytest.mark.timeout(600)
@pytest.mark.parametrize("name", FIXTURES)
def test_kernel_state(fixtures, name, store):
    for stored in (fixtures.get(name), store.load(Path(fixtures.path).with_name(f"{name}.deltabox"))):
        with stored.fork(reseed=False)[0] as box:
            again = box.checkpoint()
            harness.check_and_damage(box)
            box.rollback(again)
            harness.check_and_damage(box)
        again.release()
        stored.evict()
