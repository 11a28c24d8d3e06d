"""What the programs' clients have in common. It runs inside the sandbox."""

import http.client
import socket
import subprocess
import time
from pathlib import Path

DATA = Path("/workspace/data")
PORT = 8000
PATIENCE = 50  # seconds; the test raises it under emulation


def equal(actual, expected):
    assert actual == expected, f"{actual!r:.500} is not {expected!r:.500}"


def agreed(**answers):
    """The one answer that all of these sources give."""
    first, *others = answers.values()
    assert all(other == first for other in others), answers
    return first


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (outcome := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {condition}"
        time.sleep(0.01)
    return outcome


def output(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, **options)
    assert result.returncode == 0, result
    return result.stdout


def serve(*command, **options):
    """Starts a server, and waits until it listens on PORT."""
    with open(DATA / "server.log", "w") as log:
        server = subprocess.Popen(command, cwd=DATA, stdout=log, stderr=log, **options)

    def listens():
        assert server.poll() is None, (DATA / "server.log").read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", PORT)) == 0

    wait_until(listens)
    return server


class Dialogue:
    """A process that takes lines and gives lines."""

    def __init__(self, *command):
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def say(self, line):
        print(line, file=self.process.stdin, flush=True)

    def ask(self, line):
        self.say(line)
        answer = self.process.stdout.readline()
        assert answer, f"{self.process.args} ended with {self.process.wait()}"
        return answer.rstrip("\n")


class WebClient:
    """Keeps one connection to a server, and leaves the answer to each POST unread in it.

    POST /WORD adds a word to the server's memory and to words.log. GET gives the server's PID and the words.
    """

    def __init__(self, *command):
        self.server = serve(*command, str(PORT))
        self.connection = self._connect()
        self.unanswered = False

    @staticmethod
    def _connect():
        connection = http.client.HTTPConnection("127.0.0.1", PORT, timeout=PATIENCE)
        connection.auto_open = False  # a lost connection must show
        connection.connect()
        return connection

    def _get(self, connection):
        connection.request("GET", "/")
        pid, *words = connection.getresponse().read().decode().split()
        equal(int(pid), self.server.pid)
        return words

    def add(self, word):
        self.connection.request("POST", f"/{word}")
        self.unanswered = True

    def words(self):
        if self.unanswered:
            equal(self.connection.getresponse().read(), b"added")
            self.unanswered = False
        another = self._connect()
        try:
            return agreed(
                kept_alive=self._get(self.connection),
                newly_connected=self._get(another),
                log=(DATA / "words.log").read_text().split(),
            )
        finally:
            another.close()
