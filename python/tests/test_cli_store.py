"""deltabox ls, tree, rm, gc, export and import."""

import contextlib
import json
import os
import pty
import re
import shutil
import subprocess
import sys

import pytest

import deltabox
from deltabox._cli.terminal import Progress
from deltabox._display.text import size
from stored import MIB, allocated, begin, data, flip
from support import execute, value, wait_until

COMMAND = [sys.executable, "-m", "deltabox"]
ODD_NAME = "é\x1b[2J\n"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A closed store. Its root has two children named "try", and the first of them has a child."""
    path, ids = tmp_path_factory.mktemp("original"), []
    with deltabox.Store(path) as store, deltabox.Sandbox(store=store) as box:
        begin(box, 2)
        for n, name in enumerate(["root", "try", ODD_NAME, "try"]):
            if n == 3:
                box.rollback("root")
            execute(box, f"n = {n}; step(n, 512)")
            (checkpoint := box.checkpoint(name)).persist()
            ids.append(checkpoint.id)
    return path, ids


@pytest.fixture
def ids(original):
    return original[1]


@pytest.fixture
def path(original, tmp_path):
    return shutil.copytree(original[0], tmp_path / "store")


@pytest.fixture
def cli(path):
    def run(*arguments, store=path, status=0):
        done = subprocess.run([*COMMAND, *arguments, "--store", store], capture_output=True, text=True)
        assert (done.returncode, bool(done.stderr)) == (status, status != 0), done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return json.loads(done.stdout) if "--json" in arguments else done.stderr if status else done.stdout

    return run


def listed(cli):
    return [entry["id"] for entry in cli("ls", "--json")["checkpoints"]]


def test_ls(cli, ids, path):
    report = cli("ls", "--json")
    assert [(entry["id"], entry["name"], entry["parent"]) for entry in report["checkpoints"]] == [
        (ids[0], "root", None),
        (ids[1], "try", ids[0]),
        (ids[2], ODD_NAME, ids[1]),
        (ids[3], "try", ids[0]),
    ]
    assert all(2 * MIB <= entry["own_bytes"] < entry["bytes"] < report["bytes"] for entry in report["checkpoints"])
    head, *rows, total = cli("ls").splitlines()
    assert head.split() == ["ID", "PARENT", "CREATED", "SIZE", "OWN", "NAME"] and len(rows) == 4
    assert re.fullmatch(rf"{ids[2]} +{ids[1]} +[-\d]+ [:\d]+( +[.\d]+ MiB){{2}} +é\\x1b\[2J\\n", rows[2])
    assert total == f"4 checkpoints, {size(report['bytes'])} in {path}"


def test_tree(cli, ids):
    assert [line.partition("  (")[0] for line in cli("tree").splitlines()[:-1]] == [
        f"{ids[0]} root",
        f"|- {ids[1]} try",
        f"|  {ids[2]} é\\x1b[2J\\n",
        f"`- {ids[3]} try",
    ]
    assert [entry["depth"] for entry in cli("tree", "--json")["checkpoints"]] == [0, 1, 2, 1]


def test_rm_frees_the_disk_and_keeps_descendants(cli, ids, path):
    before = allocated(path)
    assert cli("rm", "root", ids[1], ids[1], "--json") == {"removed": ids[:2]}
    assert listed(cli) == ids[2:] and allocated(path) < before - 4 * MIB
    with deltabox.Store(path) as store:
        assert value(store.get(ids[2]).fork()[0], "n") == 2


def test_rm_removes_nothing_unless_every_key_is_clear(cli, ids):
    assert re.search(f"{ids[1]} {ids[3]}", cli("rm", "root", "try", status=1))
    assert cli("rm", "root", "absent", "--json", status=1)["error"]["code"] == "checkpoint_not_found"
    assert listed(cli) == ids


def test_a_damaged_record_is_shown_and_can_be_removed(cli, ids, path):
    flip(data(path) / "checkpoints" / ids[3], 40)
    assert f"{ids[3]} is damaged" in cli("ls")
    assert ids[3] in cli("gc", status=1)
    assert cli("rm", "root").startswith(f"Removed {ids[0]} root\nNothing was freed: ")
    assert cli("rm", ids[3]) == f"Removed {ids[3]}\n"
    assert cli("tree", "--json")["damaged"] == []


def test_gc(cli, ids, path):
    (data(path) / "checkpoints" / ids[3]).unlink()  # as a program would that died halfway through a removal
    before = allocated(path)
    report = cli("gc", "--json")
    assert report["freed_bytes"] == pytest.approx(before - allocated(path), rel=0.1) and report["freed_bytes"] > MIB
    assert cli("gc") == f"Freed 0 B; {size(report['bytes'])} is left\n"


def test_export_and_import(cli, ids, tmp_path):
    file, other = tmp_path / "a file", tmp_path / "other"
    report = cli("export", "try", file, "--json")
    assert report == {"id": ids[3], "name": "try", "file": str(file), "bytes": file.stat().st_size}
    for _ in range(2):
        assert cli("import", file, store=other) == f"Imported {ids[3]} try\n"
    with deltabox.Store(other) as store:
        assert [value(checkpoint.fork()[0], "n") for checkpoint in store.checkpoints()] == [3]
    os.truncate(file, MIB)
    assert cli("import", file, "--json", store=tmp_path / "third", status=1)["error"]["code"] == "corrupt_checkpoint"


def test_a_mistyped_path_makes_no_store(cli, tmp_path):
    assert "there is no store" in cli("ls", store=tmp_path / "typo", status=1)
    assert "missing" in cli("import", tmp_path / "missing", store=tmp_path / "typo", status=1)
    assert not (tmp_path / "typo").exists()
    assert "must not be empty" in cli("rm", "", status=2)


def test_an_empty_store(cli, tmp_path):
    (tmp_path / "empty").mkdir()
    assert cli("tree", store=tmp_path / "empty").startswith("0 checkpoints, 0 B in ")
    assert os.listdir(tmp_path / "empty") == []


IMPATIENT = """
import sys
from deltabox._cli import main, terminal
terminal._QUIET_SECONDS = 0  # so that all work is long
sys.exit(main())
"""


def test_long_work_shows_progress_on_a_terminal_and_clears_it(path, tmp_path):
    (terminal, its_end), shown = pty.openpty(), b""
    command = [sys.executable, "-c", IMPATIENT, "export", "root", tmp_path / "file", "--json", "--store", path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=its_end) as exporting:
        os.close(its_end)
        with open(terminal, "rb", 0) as screen, contextlib.suppress(OSError):  # a terminal ends with EIO
            while piece := screen.read(999):
                shown += piece
        assert json.load(exporting.stdout)["name"] == "root"
    assert b"Exporting: " in shown and shown.endswith(b"\r\x1b[K")


def test_progress_gives_the_share_that_is_done(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    with Progress("Importing") as progress:
        progress.update(MIB, 4 * MIB)
        wait_until(lambda: "Importing: 25% of 4.0 MiB, " in capsys.readouterr().err)


@pytest.mark.parametrize(
    ("count", "text"), [(1023, "1023 B"), (1024, "1.0 KiB"), (MIB - 1, "1.0 MiB"), (2**50, "1024.0 TiB")]
)
def test_sizes(count, text):
    assert size(count) == text
