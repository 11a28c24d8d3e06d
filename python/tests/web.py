"""Servers on loopback for sandboxes to reach, and Python packages to put on them."""

import contextlib
import http.server
import importlib.metadata
import io
import threading
import zipfile


class Handler(http.server.BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_GET(self):
        self.server.requests.append((self.command, self.path, self.headers))
        if self.server.files and self.path not in self.server.files:
            self.send_error(404)
            return
        body = self.server.files.get(self.path, b"first, second")
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[:7])
        if self.path == "/slow":
            self.server.go_on.wait(30)
        with contextlib.suppress(ConnectionError):
            self.wfile.write(body[7:])

    do_CONNECT = do_GET


@contextlib.contextmanager
def serving(context=None):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if context:
            server.socket = context.wrap_socket(server.socket, server_side=True)
        server.requests, server.files, server.go_on = [], {}, threading.Event()
        server.address = f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.go_on.set()
            server.shutdown()


def publish(server, name, version, files):
    """Puts a wheel of {path: contents} on the server's index. Gives pip's arguments for that index."""
    wheel, stem = io.BytesIO(), f"{name.replace('-', '_')}-{version}"
    usual = {
        f"{stem}.dist-info/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{stem}.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{stem}.dist-info/RECORD": "",
    }
    with zipfile.ZipFile(wheel, "w") as archive:
        for path, contents in (usual | files).items():
            archive.writestr(path, contents)
    link = f"{stem}-py3-none-any.whl"
    server.files[f"/simple/{name}/"] = f'<a href="/{link}">{link}</a>'.encode()
    server.files[f"/{link}"] = wheel.getvalue()
    return f"--disable-pip-version-check --index-url http://{server.address}/simple"


def republish(server, name):
    """The same, for a pure package that is installed here."""
    installed = importlib.metadata.distribution(name)
    own = [path for path in installed.files if path.parts[0] != ".." and path.suffix != ".pyc"]
    return publish(server, name, installed.version, {str(path): path.read_binary() for path in own})
