"""What `make bases` has made: a Debian root, an old Python, and a mirror of some of Debian's packages."""

import contextlib
import functools
import http.server
import os
import threading
from pathlib import Path

import pytest

BASES = Path(os.environ.get("DELTABOX_TEST_BASES", "/var/cache/deltabox-bases"))


def base(name):
    if not (BASES / name).exists():
        pytest.skip(f"no {name}: `make bases`, as root, makes it")
    return BASES / name


class _Files(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def mirror():
    """Serves the packages on loopback. Its `address` is for `network=`, and its `sources` for /etc/apt/sources.list."""
    handler = functools.partial(_Files, directory=base("mirror"))
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.address = f"127.0.0.1:{server.server_port}"
        server.sources = f"deb [trusted=yes] http://{server.address}/ ./\n"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()
