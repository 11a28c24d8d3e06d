"""SQLite with a live connection. Between add() and words(), a transaction is open and has spilled to disk."""

import sqlite3
import subprocess

from common import DATA, agreed, equal, output

DATABASE = DATA / "words.db"
SELECT = "SELECT word FROM words ORDER BY rowid"


class Client:
    def __init__(self, journal_mode):
        self.connection = sqlite3.connect(DATABASE, isolation_level=None)
        equal(self._column(f"PRAGMA journal_mode = {journal_mode}"), [journal_mode])
        self.connection.executescript("PRAGMA cache_size = 10; CREATE TABLE words (word TEXT, ballast BLOB)")

    def _column(self, query):
        return [row[0] for row in self.connection.execute(query)]

    def add(self, word):
        self.connection.execute("BEGIN IMMEDIATE")
        self.connection.execute("INSERT INTO words VALUES (?, randomblob(300000))", [word])

    def words(self):
        if self.connection.in_transaction:
            rival = subprocess.run(["sqlite3", DATABASE, "DELETE FROM words"], capture_output=True, text=True)
            assert "database is locked" in rival.stderr, rival
            self.connection.execute("COMMIT")
        equal(self._column("PRAGMA integrity_check"), ["ok"])
        # The connection must notice another process's write, which in WAL mode it learns from shared memory.
        version = self._column("PRAGMA user_version")[0] + 1
        seen = output("sqlite3", DATABASE, f"PRAGMA user_version = {version}; {SELECT}")
        equal(self._column("PRAGMA user_version"), [version])
        return agreed(connection=self._column(SELECT), another_process=seen.split())
