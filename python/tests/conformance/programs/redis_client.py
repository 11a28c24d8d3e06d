"""Redis with an append-only file, a snapshot under way after each add(), and a subscriber that reads late."""

import re
import socket

from common import DATA, PATIENCE, PORT, agreed, equal, output, serve, wait_until


class Connection:
    def __init__(self):
        self.stream = socket.create_connection(("127.0.0.1", PORT), PATIENCE).makefile("rwb")

    def ask(self, command):
        self.stream.write(f"{command}\r\n".encode())
        self.stream.flush()
        return self.read()

    def read(self):
        line = self.stream.readline().decode()
        kind, rest = line[:1], line[1:-2]
        if kind == "*":
            return [self.read() for _ in range(int(rest))]
        if kind == "$":
            return self.stream.read(int(rest) + 2)[:-2].decode()
        assert kind in ("+", ":"), line
        return rest


class Client:
    def __init__(self):
        options = f"--bind 127.0.0.1 --port {PORT} --appendonly yes --rdb-key-save-delay 20000"
        self.server = serve("redis-server", *options.split())
        self.connection, self.subscriber = Connection(), Connection()
        self.subscriber.ask("SUBSCRIBE news")
        self.heard, self.unheard = [], 0

    def add(self, word):
        self.connection.ask(f"RPUSH words {word}")
        self.unheard += int(self.connection.ask(f"PUBLISH news {word}"))
        self.connection.ask("BGSAVE")

    def _info(self, name):
        return re.search(rf"^{name}:(\S+)", self.connection.ask("INFO"), re.MULTILINE)[1]

    def words(self):
        equal(self._info("process_id"), str(self.server.pid))
        wait_until(lambda: self._info("rdb_bgsave_in_progress") == "0")
        equal(self._info("rdb_last_bgsave_status"), "ok")
        output("redis-check-rdb", DATA / "dump.rdb")
        self.heard += [self.subscriber.read()[2] for _ in range(self.unheard)]
        self.unheard = 0
        (log,) = DATA.glob("appendonlydir/*.incr.aof")
        return agreed(
            connection=self.connection.ask("LRANGE words 0 -1"),
            new_client=output("redis-cli", "-p", str(PORT), "LRANGE", "words", "0", "-1").split(),
            subscriber=self.heard,
            append_only_file=re.findall(r"^words\n\S+\n(\S+)", log.read_text(), re.MULTILINE),
        )
