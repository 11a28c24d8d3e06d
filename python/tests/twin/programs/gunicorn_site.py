"""A site under gunicorn with a short worker timeout, and its client, over a Unix socket and TCP."""

import itertools
import os
import select
import signal
import socket
import subprocess
import sys
import time

from rounds import PATIENCE, TIMEOUT, rounds

visits = itertools.count(1)


def site(environ, start_response):
    select.select([], [], [], 0.03)
    # The arbiter looks for silent workers once a second, and after any signal. This one it otherwise ignores.
    os.kill(os.getppid(), signal.SIGWINCH)
    select.select([], [], [], 0.005)
    start_response("200 OK", [])
    return [b"%d %d" % (os.getpid(), next(visits))]


def visit(family, address):
    with socket.socket(family) as connection:
        connection.settimeout(PATIENCE)
        connection.connect(address)
        connection.sendall(b"GET / HTTP/1.0\r\n\r\n")
        return connection.makefile("rb").read().partition(b"\r\n\r\n")[2].split()


def main():
    options = ["--bind=127.0.0.1:8000", "--bind=unix:site.sock", f"--timeout={TIMEOUT}", "--log-level=warning"]
    server = subprocess.Popen(
        [sys.executable, "-m", "gunicorn", *options, "--pythonpath=programs", "gunicorn_site:site"]
    )
    while not os.path.exists("site.sock") and server.poll() is None:
        time.sleep(0.01)
    first_worker, _ = visit(socket.AF_INET, ("127.0.0.1", 8000))
    socket_file = os.stat("site.sock")
    for _ in rounds():
        for place in ((socket.AF_UNIX, "site.sock"), (socket.AF_INET, ("127.0.0.1", 8000))):
            worker, count = visit(*place)
            print("the first worker", worker == first_worker, "visit", int(count))
        print("the same socket", os.path.samestat(socket_file, os.stat("site.sock")))
    server.terminate()
    print("ended", server.wait())


if __name__ == "__main__":
    main()
