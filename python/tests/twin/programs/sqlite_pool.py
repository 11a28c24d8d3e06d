"""Threads of two processes add to one counter, on connections that they open and close all along."""

import sqlite3
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

from rounds import PATIENCE, SIZE, another_process, rounds

first_lock = threading.Lock()
"""SQLite closes a file after it has seen that no thread has a lock there. That drops one which is taken in between."""


def connect(mode="rwc"):
    connection = sqlite3.connect(f"file:app.db?mode={mode}", uri=True, isolation_level=None, timeout=PATIENCE)
    with first_lock:
        connection.execute("pragma synchronous = off")
    if mode == "ro":
        connection.execute("pragma mmap_size = 100000000")
    return connection


def commit(connection):
    """Two writers at once would read the same count."""
    with first_lock:
        connection.execute("begin immediate")
    [[count]] = connection.execute("select count from counter")
    connection.execute("insert into entries values (?, randomblob(700))", [count + 1])
    connection.execute("update counter set count = ?", [count + 1])
    connection.execute("commit")
    return 1


def job(_):
    connection = connect()
    commits = commit(connection) + commit(connection)
    with first_lock:
        connection.close()
    return commits


def counts(connection):
    return connection.execute("select (select count from counter), count(*), sum(number) from entries").fetchall()


def write_on_request():
    with ThreadPoolExecutor(2) as pool:
        for _ in sys.stdin:
            print(sum(pool.map(job, range(2 * SIZE))))


def read_on_request():
    """Nothing in this process has the database open for writing."""
    reader = connect("ro")
    for _ in sys.stdin:
        print(counts(reader))


def main(journal_mode):
    lasting = connect()
    print(lasting.execute(f"pragma journal_mode = {journal_mode}").fetchall())
    lasting.executescript("""
        create table counter (count);
        insert into counter values (0);
        create table entries (number, filling);
        create index by_filling on entries (filling);
    """)
    mapped, commits = connect("ro"), 0
    with another_process("write") as writer, another_process("read") as reader, ThreadPoolExecutor(3) as pool:
        for _ in rounds():
            print(file=writer.stdin)
            jobs = pool.map(job, range(4 * SIZE))
            commits += commit(lasting) + sum(jobs) + int(writer.stdout.readline())
            print(file=reader.stdin)
            print("commits", commits, counts(lasting), counts(mapped), reader.stdout.readline().strip())
            print(lasting.execute("pragma integrity_check").fetchall())
            lasting.execute("pragma wal_checkpoint")  # mappings are of the database, not of the log
    mapped.close()
    lasting.close()
    print("opened anew", counts(connect()), connect().execute("pragma integrity_check").fetchall())
    assert counts(connect()) == [(commits, commits, commits * (commits + 1) // 2)]


match sys.argv[1]:
    case "write":
        write_on_request()
    case "read":
        read_on_request()
    case journal_mode:
        main(journal_mode)
