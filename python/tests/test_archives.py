"""save() and load(): one file that carries a checkpoint to another program and another store."""

import asyncio
import hashlib
import os
import shutil
import stat
import subprocess
import venv

import pytest

import deltabox
from stored import IMPORTS, MIB, assert_runs, begin, stepped
from support import execute, in_own_namespaces, output, value, wait_until


@pytest.fixture
def box(new_box):
    return new_box()


@pytest.fixture
def archive(tmp_path):
    return tmp_path / "saved é.deltabox"


def test_threads_a_shell_and_a_server_run_in_another_program_from_another_store(run_host, archive, tmp_path):
    environment = {**IMPORTS, "ARCHIVE": str(archive)}
    saving = """
        from stored import make_busy
        make_busy(deltabox.Sandbox()).checkpoint().save(os.environ["ARCHIVE"])
    """
    run_host(saving, env={**environment, "DELTABOX_HOME": str(tmp_path / "first")})
    shutil.rmtree(tmp_path / "first")
    loading = """
        from stored import assert_busy
        checkpoint = deltabox.load(os.environ["ARCHIVE"])
        os.remove(os.environ["ARCHIVE"])
        for fork in checkpoint.fork(2):
            fork.rollback(fork.checkpoint())
            assert_busy(fork)
            print("runs")
    """
    assert run_host(loading, env=environment) == "runs\nruns\n"


def test_a_loaded_checkpoint_keeps_its_identity_and_is_an_ordinary_one(box, other_store, archive):
    saved = stepped(begin(box), 1)
    saved.save(archive)
    content = archive.read_bytes()
    assert content.startswith(b"deltabox archive 1\n") and content.endswith(hashlib.sha256(content[:-32]).digest())
    assert stat.S_IMODE(archive.stat().st_mode) == 0o600
    assert box.store.load(archive) == saved and not saved.persisted

    loaded = deltabox.load(str(archive), store=other_store.path)
    assert (loaded.id, loaded.name, loaded.created) == (saved.id, saved.name, saved.created)
    assert (loaded.parent, loaded.persisted) == (None, False)
    assert other_store.load(archive) == other_store.get(saved.name) == loaded
    other_store.gc()
    with deltabox.Sandbox(store=other_store) as elsewhere:
        elsewhere.rollback(loaded)
        child = stepped(elsewhere, 2)
    loaded.release()
    child.evict()
    child.save(archive)
    assert_runs(box.store.load(archive))


def test_calls_in_flight_go_on_elsewhere(box, other_store, archive):
    box.start("until [ -e go ]; do sleep 0.01; done; echo unheard; echo done > result")

    async def main():
        started = asyncio.Event()
        source = "import os, time; print(1)\nwhile not os.path.exists('result'): time.sleep(0.01)\nx = 'ended'"
        call = asyncio.create_task(box.aio.run_code(source, on_output=lambda _: started.set()))
        await started.wait()
        await (await box.aio.checkpoint()).aio.save(archive)
        call.cancel()

    asyncio.run(main())
    [fork] = other_store.load(archive).fork(reseed=False)
    fork.files.write("go", "")
    assert value(fork, "x") == "ended"


def build_library(path, word):
    """Its answer lies in a page that loading it does not touch."""
    source = f"""
        static const char table[1 << 20] = {{[1 << 19] = '{word}'}};
        char answer(int at) {{ return table[at]; }}
    """
    staged = path.with_name("staged.so")
    subprocess.run(["cc", "-shared", "-fPIC", "-x", "c", "-o", staged, "-"], input=source, text=True, check=True)
    staged.rename(path)


ANSWER = "chr(library.answer(1 << 19) & 255)"


@pytest.mark.parametrize("when", ["before the checkpoint", "after the checkpoint"])
def test_a_mapped_library_that_was_replaced_inside(new_box, workspace, other_store, archive, when):
    build_library(workspace / "lib.so", "a")
    build_library(workspace / "new.so", "b")
    box = new_box(workspace)
    execute(box, "import ctypes; library = ctypes.CDLL('./lib.so')")
    earlier = box.checkpoint()
    output(box, "mv new.so lib.so")
    (box.checkpoint() if when == "before the checkpoint" else earlier).save(archive)
    [fork] = other_store.load(archive).fork()
    assert value(fork, ANSWER) == "a"
    assert fork.files.exists("new.so") == (when == "after the checkpoint")


@pytest.fixture
def prefix(tmp_path):
    """A virtual environment with a library in it. A program that runs from there shows it as a host directory."""
    venv.create(tmp_path / "environment", symlinks=True)
    build_library(tmp_path / "environment/lib.so", "a")
    return tmp_path / "environment"


@pytest.fixture
def saver(start_host, prefix, archive):
    """A program whose checkpoint maps that library. It saves it when it is told to finish."""
    source = f"""
        box = deltabox.Sandbox()
        assert box.run_code("import ctypes, sys; library = ctypes.CDLL(sys.prefix + '/lib.so')").ok
        checkpoint = box.checkpoint()
        print("ready"), sys.stdin.read()
        checkpoint.save({str(archive)!r})
    """
    host = start_host(source, python=prefix / "bin/python", env=IMPORTS)
    assert host.line() == "ready"
    return host


def test_a_mapped_library_that_was_replaced_on_the_host_before_the_save(saver, prefix, other_store, archive):
    build_library(prefix / "lib.so", "b")
    saver.finish()
    assert value(other_store.load(archive).fork()[0], ANSWER) == "a"


def test_an_archive_outlives_the_environment_that_it_was_made_in(saver, prefix, other_store, archive):
    saver.finish()
    build_library(prefix / "lib.so", "b")
    prefix.rename(prefix.with_name("moved"))
    other_store.gc()
    assert value(other_store.load(archive).fork()[0], ANSWER) == "a"


def test_changes_to_a_host_directory_travel(run_host, prefix, other_store, archive):
    [packages] = prefix.glob("lib/*/site-packages")
    (packages / "tree").mkdir()
    (packages / "tree/old").touch()
    source = f"""
        box = deltabox.Sandbox()
        assert box.run("rm -r ../../../lib.so tree && mkdir tree && touch tree/new", cwd={str(packages)!r}).ok
        box.checkpoint().save({str(archive)!r})
    """
    run_host(source, python=prefix / "bin/python", env=IMPORTS)
    [fork] = other_store.load(archive).fork()
    assert output(fork, "ls -d *.so *.cfg; cd lib/*/site-packages; ls tree/*", cwd=prefix) == "pyvenv.cfg\ntree/new\n"
    assert (packages / "tree/old").exists()


def test_another_distribution_is_refused(box, run_host, archive, tmp_path):
    box.checkpoint().save(archive)
    (tmp_path / "release").write_text('PRETTY_NAME="Another Linux"\nID=another\nVERSION_ID=1\n')
    source = f"""
        try:
            deltabox.load({str(archive)!r}).fork()
        except deltabox.HostUnsupported as error:
            print(error)
    """
    assert "os-release" in run_host(
        source, before=in_own_namespaces(f"mount --bind {tmp_path}/release /etc/os-release")
    )


def test_bad_paths_raise_the_usual_errors_and_leave_nothing(box, tmp_path):
    start, place = box.checkpoint(), tmp_path / "place"
    (place / "directory").mkdir(parents=True)
    os.mkfifo(tmp_path / "fifo")
    for kind, named, call in [
        (FileNotFoundError, "missing", lambda: start.save(place / "missing/archive")),
        ((IsADirectoryError, ValueError), "directory", lambda: start.save(place / "directory")),
        (ValueError, "fifo", lambda: start.save(tmp_path / "fifo")),
        (ValueError, "fifo", lambda: box.store.load(tmp_path / "fifo")),
        (FileNotFoundError, "missing", lambda: box.store.load(place / "missing")),
        ((IsADirectoryError, ValueError), "directory", lambda: box.store.load(place / "directory")),
        (TypeError, "path", lambda: start.save(3)),
        (ValueError, "path", lambda: start.save("")),
        (ValueError, "NUL", lambda: deltabox.load("a\0b", store=place / "store")),
        (TypeError, "on_progress", lambda: start.save(place / "archive", on_progress=True)),
        (TypeError, "spares", lambda: deltabox.Store(place / "store", spares="no")),
    ]:
        with pytest.raises(kind, match=named):
            call()
    assert os.listdir(place) == ["directory"]


def test_progress_is_reported_and_an_interruption_leaves_nothing(box, other_store, archive, monkeypatch):
    monkeypatch.setattr("deltabox._raw.call._SLICE_MS", 0)  # so that short work reports too
    saving, loading = [], []

    async def note(done, total):
        loading.append((done, total))

    def interrupt(done, total):
        raise KeyboardInterrupt

    for mebibytes in (32, 128, 512):  # until the work lasts long enough to be seen halfway
        saving.clear(), loading.clear()
        saved = stepped(begin(box, mebibytes), 1)
        saved.save(archive, on_progress=lambda *report: saving.append(report))
        asyncio.run(other_store.aio.load(archive, on_progress=note)).release()
        if halfway := all(any(0 < done < total for done, total in reports) for reports in (saving, loading)):
            break
    assert halfway and saving == sorted(saving) and loading == sorted(loading)
    assert min(saving[-1][1], loading[-1][1]) > mebibytes * MIB

    for call in (saved.save, other_store.load):
        with pytest.raises(KeyboardInterrupt):
            call(archive, on_progress=interrupt)
    other_store.settle()
    wait_until(lambda: (other_store.gc(), other_store.usage().bytes < 64 * 1024)[1])
    assert other_store.checkpoints() == []
    wait_until(lambda: sorted(archive.parent.iterdir()) == [other_store.path, archive])
    assert_runs(other_store.load(archive))
