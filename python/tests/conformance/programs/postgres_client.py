"""PostgreSQL under a second uid. Between add() and words(), a session has a transaction open."""

import os
import pwd
import subprocess

from common import DATA, PORT, Dialogue, agreed, equal, output, serve, wait_until

SELECT = "SELECT string_agg(word, ' ' ORDER BY id) FROM {}"


class Client:
    def __init__(self, programs):
        owner = pwd.getpwnam("nobody")
        as_owner = {"user": owner.pw_uid, "group": owner.pw_gid, "extra_groups": []}
        os.chown(DATA, owner.pw_uid, owner.pw_gid)
        cluster = DATA / "cluster"
        output(f"{programs}/initdb", "--no-sync", "--auth=trust", "--username=postgres", cluster, cwd=DATA, **as_owner)
        serve(f"{programs}/postgres", "-D", cluster, "-h", "127.0.0.1", "-p", str(PORT), "-k", DATA, **as_owner)
        self.psql = [f"{programs}/psql", "-XAtq", "--set=ON_ERROR_STOP=1", "-U", "postgres", "-p", str(PORT)]
        wait_until(lambda: subprocess.run([f"{programs}/pg_isready", "-qh", DATA, "-p", str(PORT)]).returncode == 0)
        self.session = Dialogue(*self.psql, "-h", DATA)
        self.backend = self.session.ask(
            "CREATE TABLE words (id serial PRIMARY KEY, word text); CREATE TEMP TABLE private (id serial, word text);"
            "SELECT pg_backend_pid();"
        )
        self.in_transaction = False

    def _in_new_session(self, *statements):
        return output(*self.psql, "-h", "127.0.0.1", *(f"--command={statement}" for statement in statements)).split()

    def add(self, word):
        inserts = "".join(f"INSERT INTO {table} (word) VALUES ('{word}');" for table in ("words", "private"))
        equal(self.session.ask(f"BEGIN; {inserts} SELECT pg_backend_pid();"), self.backend)
        self.in_transaction = True

    def words(self):
        words = self.session.ask(SELECT.format("words") + ";").split()
        if self.in_transaction:
            equal(self._in_new_session(SELECT.format("words")), words[:-1])
            self.session.say("COMMIT;")
            self.in_transaction = False
        return agreed(
            session=words,
            temporary_table=self.session.ask(SELECT.format("private") + ";").split(),
            new_session=self._in_new_session("CHECKPOINT", SELECT.format("words")),
        )
