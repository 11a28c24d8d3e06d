"""Threads that an earlier release stored still resume. `make test-released` builds that release."""

import os
from pathlib import Path

import pytest

pytest.importorskip("langchain.agents", reason="needs deltabox[langgraph]")
pytest.importorskip("langgraph.checkpoint.sqlite", reason="needs langgraph-checkpoint-sqlite")

from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command, interrupt
from langgraph_kit import Mode, before, line, side_by_side, thread, with_kit, words

import deltabox
from deltabox.langgraph import Sandboxes
from skips import by_design

RELEASED = os.environ.get("DELTABOX_RELEASED", "")
pytestmark = pytest.mark.skipif(
    not RELEASED, reason=by_design("it needs the earlier release that `make test-released` builds")
)


def graphs(boxes, saver):
    def ask(state):
        interrupt("may I?")

    make = Mode(boxes, is_async=False)
    builders = {
        "line": line(a=make.marker("a"), b=make.marker("b", ask)),
        "parallel": side_by_side(a=make.marker("a"), b=make.marker("b", ask)),
        "inside": line(outer=make.caller(line(a=make.marker("a"), b=make.marker("b", ask)).compile())),
        "skipped": line(outer=make.caller(line(a=make.marker("a"), b=make.marker("b")).compile(), then=ask)),
    }
    return {name: builder.compile(saver) for name, builder in builders.items()}


def write(directory):
    """Runs in the release."""
    assert Path(deltabox.__file__).is_relative_to(RELEASED)
    with SqliteSaver.from_conn_string(f"{directory}/threads.db") as saver:
        for name, graph in graphs(Sandboxes(f"{directory}/repo", store=f"{directory}/store"), saver).items():
            graph.invoke({}, thread(name))


def test_paused_threads_resume_and_never_go_back_to_another_workspace(tmp_path, workspace, start_host):
    source = with_kit(f"import test_langgraph_released as test; test.write({str(tmp_path)!r})")
    host = start_host(source, env={"PYTHONPATH": f"{RELEASED}/python{os.pathsep}{RELEASED}/python/tests"})
    assert host.process.wait() == 0, host.process.stderr.read()

    with (
        SqliteSaver.from_conn_string(str(tmp_path / "threads.db")) as saver,
        deltabox.Store(tmp_path / "store") as store,
    ):
        with Sandboxes(workspace, store=store) as boxes:
            assert boxes.checkpoint("new", "line", saver) == boxes.checkpoint("new")
        (workspace / "newer").write_text("than the threads\n")
        with Sandboxes(workspace, store=store) as boxes:
            made = graphs(boxes, saver)
            for name, graph in made.items():
                assert words(boxes, graph.invoke(Command(resume=True), thread(name))) == "a b", name
            for name, first in (("line", "a"), ("skipped", "outer")):
                with pytest.raises(deltabox.CheckpointNotFound, match="was not stored, and has changed"):
                    made[name].invoke(None, before(made[name], first, thread(name)).config)
            for name in made:
                boxes.delete_thread(name, saver)
        assert store.usage().checkpoints == {}
