"""A large open file and a large directory cost what changes in them, and look the same throughout."""

import os

import pytest

import deltabox
from support import execute, value

DATABASE = """
    import os, sqlite3
    db = sqlite3.connect("big.db", isolation_level=None)
    db.execute("create table t(id integer primary key, n, padding)")
    db.execute("with recursive c(i) as (select 1 union all select i + 1 from c where i < 2000)"
               "insert into t select i, 0, randomblob(3900) from c")
    def state():
        with sqlite3.connect("big.db") as other:
            found = other.execute("select sum(n) from t").fetchone(), other.execute("pragma integrity_check").fetchone()
        stat = os.stat("big.db")
        return found, db.execute("select sum(n) from t").fetchone(), stat.st_ino, stat.st_mtime_ns, stat.st_ctime_ns
"""
STAYING = "import socket; server = socket.socket(socket.AF_UNIX); server.bind('socket')"


@pytest.mark.parametrize("extra", ["pass", STAYING], ids=["free to move", "tied"])
def test_each_version_of_an_open_database_comes_back(tmp_path, extra):
    with deltabox.Store(tmp_path / "store") as store, deltabox.Sandbox(store=store) as box:
        execute(box, DATABASE)
        execute(box, extra)
        versions = [(box.checkpoint(), value(box, "state()"))]
        for step, module in enumerate(["os", "_lzma", "os"], 1):  # a new library needs new mounts
            execute(box, f"import {module}; db.execute('update t set n = 1 where id = {step * 500}')")
            versions.append((box.checkpoint(), value(box, "state()")))
        for taken, state in [*versions, versions[1]]:
            execute(box, "db.execute('update t set n = 7 where id = 9')")
            box.rollback(taken)
            assert value(box, "state()") == state
            store.settle()
        taken, state = versions[-1]
        taken.save(tmp_path / "archive")
    with deltabox.Store(tmp_path / "other") as store, store.load(tmp_path / "archive").fork()[0] as box:
        assert value(box, "state()") == state


@pytest.mark.parametrize("holding", ["pass", "os.chdir('old/3'); held = open('7')"], ids=["unused", "in use"])
def test_a_large_directory_is_the_same_after_a_rename(new_box, tmp_path, holding):
    for number in range(300):
        os.makedirs(tmp_path / "workspace" / "old" / str(number // 30), exist_ok=True)
        (tmp_path / "workspace" / "old" / str(number // 30) / str(number % 30)).write_text(str(number))
    with new_box(tmp_path / "workspace") as box:
        execute(
            box,
            """
            import os, pathlib
            def state(top):
                stats = {path: path.stat() for path in pathlib.Path("/workspace", top).rglob("*")}
                return sorted(
                    (path.parts[3:], s.st_ino, s.st_mtime_ns, s.st_ctime_ns, path.is_file() and path.read_text())
                    for path, s in stats.items()
                )
            pathlib.Path("old/1/new").write_text("new")
            os.remove("old/2/2")
            """,
        )
        execute(box, holding)
        before = value(box, "state('old')")
        execute(box, "os.rename('/workspace/old', '/workspace/new')")
        assert value(box, "state('new')") == before
        box.rollback(box.checkpoint())
        assert value(box, "state('new'), os.listdir('/workspace')") == (before, ["new"])
        if holding != "pass":
            assert value(box, "os.getcwd(), held.read()") == ("/workspace/new/3", "97")
