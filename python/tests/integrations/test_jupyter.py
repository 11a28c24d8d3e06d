"""DeltaBox in a real IPython kernel."""

import base64
import os
import sys
import textwrap
from pathlib import Path

import pytest

from support import PATIENCE, descendants, live_processes, wait_until

REASON = "needs nbclient and ipykernel: pip install nbclient ipykernel"
pytest.importorskip("ipykernel", reason=REASON)
nbclient = pytest.importorskip("nbclient", reason=REASON)
nbformat = pytest.importorskip("nbformat", reason=REASON)
jupyter_client = pytest.importorskip("jupyter_client", reason=REASON)

NOTEBOOK = Path(__file__).resolve().parents[3] / "examples" / "mcts_repair.ipynb"
ENDLESS_SEARCH = """
    import deltabox, deltabox.search
    box = deltabox.Sandbox()

    def propose(box, node):
        return ["exec sleep 1000"] if node.depth else ["echo one > file", "echo three > file"]

    def evaluate(box, node):
        return len(box.run("cat file").stdout)

    deltabox.search.mcts(box, propose, evaluate, nodes=100)
"""


@pytest.fixture(autouse=True)
def own_directories(tmp_path, monkeypatch):
    for name in ("DELTABOX_HOME", "IPYTHONDIR", "JUPYTER_DATA_DIR", "JUPYTER_CONFIG_DIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(name, str(tmp_path / name))
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)


class Kernel:
    def __init__(self):
        self.manager, self.client = jupyter_client.manager.start_new_kernel(startup_timeout=2 * PATIENCE)

    def run(self, source, on_message=lambda content: None):
        """Gives the reply, and the contents of the messages that came before it."""
        contents = []

        def take(message):
            contents.append(message["content"])
            on_message(message["content"])

        reply = self.client.execute_interactive(
            textwrap.dedent(source), output_hook=take, timeout=2 * PATIENCE, stop_on_error=False
        )
        return reply["content"], contents

    def value(self, source):
        reply, contents = self.run(source)
        assert reply["status"] == "ok", reply
        return next(content["data"] for content in contents if "data" in content and "execution_count" in content)

    def processes(self):
        return descendants(self.manager.provisioner.pid)

    def sleepers(self):
        return [process for process in self.processes() if command_of(process[0]) == b"sleep\x001000\x00"]


def command_of(pid):
    try:
        return Path("/proc", str(pid), "cmdline").read_bytes()
    except OSError:
        return b""


@pytest.fixture
def kernel():
    started = Kernel()
    yield started
    started.client.stop_channels()
    started.manager.shutdown_kernel(now=True)


def test_the_example_repairs_mpmath(tmp_path):
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    notebook.cells.append(nbformat.v4.new_code_cell("print(box.store.stats().checkpoints, result.failures)\npatch"))
    nbclient.execute(notebook, cwd=tmp_path, timeout=110)

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    before, tree, diff, plot, patch = (output.data for output in outputs if output.output_type == "execute_result")
    printed = "".join(output.text for output in outputs if output.output_type == "stream")
    assert "3 failed, 15 passed" in before["text/html"]
    assert "target reached" in tree["image/svg+xml"] and "iB</text>" in tree["text/html"]
    assert "mpmath/matrices/linalg.py" in diff["text/html"]
    assert base64.b64decode(plot["image/png"]).startswith(b"\x89PNG")
    assert "self._LU = None" in patch["text/plain"] and "__pycache__" not in patch["text/plain"]
    assert printed.startswith("Score 1:") and printed.endswith("0 []\n")


def test_both_apis_work_in_the_event_loop_and_stop_keeps_the_tree(kernel):
    both = """
        import asyncio, deltabox
        asyncio.get_running_loop()
        with deltabox.Sandbox() as box:
            outputs = box.run("echo blocking").stdout + (await box.aio.run("echo awaited")).stdout
        outputs.split()
    """
    assert kernel.value(both)["text/plain"] == "['blocking', 'awaited']"

    stopped = []

    def stop_once_both_are_drawn(content):
        if not stopped and "2 tried" in content.get("data", {}).get("text/html", ""):
            stopped.append(wait_until(lambda: len(kernel.sleepers()) == 2))
            kernel.manager.interrupt_kernel()

    reply, contents = kernel.run(ENDLESS_SEARCH, stop_once_both_are_drawn)
    assert reply["ename"] == "KeyboardInterrupt"
    left_on_screen = [content["data"] for content in contents if "data" in content][-1]["text/html"]
    assert "deltabox.search.interrupted()" in left_on_screen and "echo three" in left_on_screen
    wait_until(lambda: not kernel.sleepers())
    kept = """
        box.rollback(deltabox.search.interrupted().checkpoint)
        box.files.read("file"), box.store.stats().sandboxes, box.store.stats().checkpoints
    """
    assert kernel.value(kept)["text/plain"] == "('three\\n', 1, 3)"
    assert "search: echo one" in kernel.value("box.store")["image/svg+xml"]


@pytest.mark.parametrize("now", [False, True], ids=["asked", "killed"])
def test_a_restart_in_mid_search_leaks_nothing(kernel, tmp_path, now):
    def files_of_the_search():
        return [directory for directory, _, names in os.walk(tmp_path / "DELTABOX_HOME") if "file" in names]

    kernel.client.execute(textwrap.dedent(ENDLESS_SEARCH))
    wait_until(lambda: len(kernel.sleepers()) == 2)
    processes = kernel.processes()
    assert files_of_the_search()
    kernel.manager.restart_kernel(now=now)
    wait_until(lambda: not processes & live_processes().keys())
    assert str(tmp_path) not in Path("/proc/self/mountinfo").read_text()

    kernel.client.wait_for_ready(2 * PATIENCE)
    after = "import deltabox; store = deltabox.Store(); store.gc(); store.checkpoints()"
    assert kernel.value(after)["text/plain"] == "[]"
    wait_until(lambda: not files_of_the_search())
