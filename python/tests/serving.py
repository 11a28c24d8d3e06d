"""Runs `deltabox serve` for the tests of its clients."""

import contextlib
import dataclasses
import json
import os
import subprocess
import sys
import urllib.error
import urllib.request
from pathlib import Path

import pytest

from support import PATIENCE

KEY = "e2b_" + 20 * "5a"


@dataclasses.dataclass
class Server:
    process: subprocess.Popen
    url: str
    store: Path
    may_log: str | None = None

    @property
    def variables(self):
        return {"E2B_API_URL": self.url, "E2B_SANDBOX_URL": self.url, "E2B_API_KEY": KEY}

    @contextlib.contextmanager
    def chosen(self):
        """Points the SDKs at it."""
        with pytest.MonkeyPatch.context() as patch:
            for name in [name for name in os.environ if name.startswith("E2B_") or name.lower().endswith("_proxy")]:
                patch.delenv(name)
            for name, value in self.variables.items():
                patch.setenv(name, value)
            yield self

    def ask(self, method, path, body=None, headers=None):
        """The status, and the answer as JSON or else as bytes. It sends the key unless it is given headers."""
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        headers = {"X-API-Key": KEY} if headers is None else headers
        request = urllib.request.Request(self.url + path, data, headers, method=method)
        try:
            answer = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=PATIENCE)
        except urllib.error.HTTPError as refusal:
            answer = refusal
        with answer:
            is_json = answer.headers.get_content_type() == "application/json"
            return answer.status, json.load(answer) if is_json else answer.read()


@contextlib.contextmanager
def serve(store, *options, env=None, launch=("-m", "deltabox")):
    """A server that must stop cleanly and log nothing but what it `may_log`, unless the test has ended it."""
    command = [sys.executable, *launch, "serve", "--port", "0", "--store", store, *options]
    env = {**os.environ, "DELTABOX_API_KEY": KEY, **(env or {})}
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            line = process.stdout.readline()
            assert line, process.stderr.read()
            yield (server := Server(process, line.strip().partition("=")[2], Path(store)))
            if process.poll() is None:
                process.terminate()
                logged = process.communicate(timeout=PATIENCE)[1].splitlines()
                assert [line for line in logged if not server.may_log or server.may_log not in line] == []
                assert process.returncode == 0
        finally:
            process.kill()
