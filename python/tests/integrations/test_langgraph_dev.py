"""Threads of the real `langgraph dev` outlast its restart, and so do their copies."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys

import pytest

pytest.importorskip("langchain.agents", reason="needs deltabox[langgraph]")
pytest.importorskip("langgraph_api", reason="needs langgraph-cli[inmem]")

import httpx
from langgraph_kit import with_kit
from langgraph_sdk import get_sync_client

from support import PATIENCE, wait_until

GRAPH = """
from deltabox.langgraph import Sandboxes
from langgraph_kit import echoing_agent

boxes = Sandboxes("repo", store="store")
graph = echoing_agent(boxes, None)
"""

QUIET = {"LANGGRAPH_CLI_NO_ANALYTICS": "1", "LANGGRAPH_NO_VERSION_CHECK": "1", "LANGSMITH_TRACING": "false"}


@contextlib.contextmanager
def dev_server(project):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url, log = f"http://127.0.0.1:{port}", project / "log"
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("LANGSMITH", "LANGCHAIN"))}
    options = ["--host", "127.0.0.1", "--port", str(port), "--no-browser", "--no-reload"]

    def answers():
        assert server.poll() is None, log.read_text()
        with contextlib.suppress(httpx.TransportError):
            return httpx.get(f"{url}/ok").is_success

    with (
        log.open("w") as output,
        subprocess.Popen(
            [sys.executable, "-m", "langgraph_cli", "dev", *options],
            cwd=project,
            env=inherited | QUIET,
            stdout=output,
            stderr=output,
        ) as server,
    ):
        try:
            wait_until(answers)
            with get_sync_client(url=url, api_key=None) as client:
                yield client
            server.send_signal(signal.SIGINT)
            server.wait(PATIENCE)
        finally:
            server.kill()


def say(client, thread, request, **options):
    state = client.runs.wait(thread, "agent", input={"messages": [{"role": "user", "content": request}]}, **options)
    return state["messages"][-2]["content"]


def test_threads_resume_after_a_restart(tmp_path, workspace, no_host_proxy):
    (tmp_path / "graph.py").write_text(with_kit("") + GRAPH)
    (tmp_path / "langgraph.json").write_text(
        json.dumps({"dependencies": ["."], "graphs": {"agent": "./graph.py:graph"}})
    )
    (workspace / "version").write_text("first")
    with dev_server(tmp_path) as client:
        thread = client.threads.create()["thread_id"]
        say(client, thread, "python: x = 41")
        copy = client.threads.copy(thread)["thread_id"]
    (workspace / "version").write_text("second")

    with dev_server(tmp_path) as client:
        assert say(client, thread, "python: x += 1; x") == "42"
        assert say(client, copy, "python: x") == "41"
        first = client.threads.get_history(copy, limit=100)[-2]["checkpoint_id"]
        assert say(client, copy, "bash: cat version", checkpoint_id=first) == "first"
        request = {"messages": [{"role": "user", "content": "bash: echo live"}]}
        parts = client.runs.stream(thread, "agent", input=request, stream_mode="custom")
        assert "".join(part.data["text"] for part in parts if part.event == "custom") == "live\n"
