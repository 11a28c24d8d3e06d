"""A real stack under the interpreter: Django with SQLite, Redis and a Node server. Its workspace is Django's source."""

import shutil
from pathlib import Path

from ..machine import Unavailable
from ..shapes import STEPS

_PROGRAMS = {name: Path(__file__).with_name(name).read_text() for name in ("shop.py", "catalogue.js")}

SETUP = f"""
import json, os, socket, subprocess, sys, time
for name, text in {_PROGRAMS!r}.items():
    with open(name, "w") as file:
        file.write(text)

def start(*command):
    '''Runs a server on a free port, and waits for it.'''
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    # CRIU cannot save an io_uring.
    environment = {{"PATH": os.environ["PATH"], "UV_USE_IO_URING": "0"}}
    servers.append(subprocess.Popen([str(part).format(port) for part in command], env=environment, **quiet))
    while servers[-1].poll() is None:
        with socket.socket() as connection:
            if connection.connect_ex(("127.0.0.1", port)) == 0:
                return port
        time.sleep(0.05)
    raise RuntimeError(f"{{command}} has ended")

servers = []
redis = start("redis-server", "--bind", "127.0.0.1", "--port", "{{}}", "--save", "")
node = start("node", "catalogue.js", "{{}}")
shop = start(sys.executable, "shop.py", "{{}}", redis, node)

def ask_parts(request):
    with socket.create_connection(("127.0.0.1", shop)) as connection, connection.makefile() as reply:
        connection.sendall(f"GET /{{request}} HTTP/1.0\\r\\nHost: 127.0.0.1\\r\\n\\r\\n".encode())
        return json.loads(reply.read().partition("\\n\\n")[2])
{STEPS}
"""


def require_programs() -> None:
    if missing := [name for name in ("redis-server", "node") if not shutil.which(name, path="/usr/local/bin:/usr/bin")]:
        raise Unavailable(f"needs {' and '.join(missing)}")
