"""Threads outlive their sandboxes and their programs, and leave nothing once they are deleted."""

# ruff: noqa: F811

import asyncio
import importlib
import json
import os
import signal
import sys

import pytest

pytest.importorskip("langchain.agents", reason="needs deltabox[langgraph]")

pytest.importorskip("langgraph.checkpoint.sqlite", reason="needs langgraph-checkpoint-sqlite")

from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.types import Command, interrupt
from langgraph_kit import (  # noqa: F401
    DURABILITIES,
    THREAD,
    Mode,
    before,
    boxes,
    line,
    mark,
    mode,
    saved,
    side_by_side,
    thread,
    with_kit,
    words,
)

import deltabox
from deltabox.langgraph import Sandboxes, current
from support import output, wait_until


def paused_graph(boxes, saver):
    """Stops in the middle of a subgraph, in a step of which one node has finished."""
    make = Mode(boxes, is_async=False)
    inner = side_by_side(b=make.marker("b"), c=make.marker("c", lambda state: {"note": interrupt("may I?")}))
    return line(a=make.marker("a"), inner=make.caller(inner.compile())).compile(saver)


def first_program(directory, options):
    """Runs in a program of its own, which is killed with its threads paused."""
    with SqliteSaver.from_conn_string(f"{directory}/threads.db") as saver:
        boxes = Sandboxes(f"{directory}/repo", store=f"{directory}/store", **options)
        for durability in DURABILITIES:
            paused_graph(boxes, saver).invoke({}, thread(durability), durability=durability)
        forgetful = Sandboxes(f"{directory}/repo", store=f"{directory}/store", persist=False)
        paused_graph(forgetful, saver).invoke({}, thread("forgotten"))
        assert "deepagents" not in sys.modules
        os.kill(os.getpid(), signal.SIGKILL)


def test_a_second_program_resumes_with_its_own_rules_and_deletes(start_host, tmp_path, workspace, server):
    first = {"network": ["unused.invalid"], "env": {"WHO": "first"}, "disk": "64M"}
    source = f"import test_langgraph_lifetime as test; test.first_program({str(tmp_path)!r}, {json.dumps(first)})"
    host = start_host(with_kit(source))
    assert host.process.wait() == -signal.SIGKILL, host.process.stderr.read()
    workspace.rename(tmp_path / "gone")

    with (
        SqliteSaver.from_conn_string(str(tmp_path / "threads.db")) as saver,
        deltabox.Store(tmp_path / "store") as store,
        Sandboxes(workspace, store=store, network=[server.address], disk="4M") as boxes,
    ):
        graph = paused_graph(boxes, saver)
        for durability in DURABILITIES:
            assert words(boxes, graph.invoke(Command(resume="yes"), thread(durability))) == "a b c"
        with pytest.raises(deltabox.CheckpointNotFound, match="not persisted"):
            graph.invoke(Command(resume="yes"), thread("forgotten"))

        @boxes.node()
        def look(state):
            fetch = f"import urllib.request as u; print(u.urlopen('http://{server.address}/').read().decode())"
            assert output(current(), f'no_proxy= python3 -c "{fetch}"') == "first, second\n"
            with current().trial():
                assert current().run("head -c 8M /dev/zero > big").exceeded == "disk"
            return {"note": output(current(), "echo $WHO")}

        assert line(look=look).compile(saver).invoke({}, thread("sync"))["note"] == "first\n"

        for durability in DURABILITIES:
            boxes.delete_thread(durability, saver)
            assert saver.get(thread(durability)) is None
        assert (store.usage().checkpoints, store.stats().sandboxes) == ({}, 0)


def test_an_async_saver(mode, tmp_path):
    async def main():
        async with AsyncSqliteSaver.from_conn_string(str(tmp_path / "threads.db")) as saver:
            graph = line(a=mode.marker("a"), b=mode.marker("b", lambda state: interrupt("may I?"))).compile(saver)
            await graph.ainvoke({}, THREAD)
            final = await graph.ainvoke(Command(resume={"note": "yes"}), THREAD)
            assert (await asyncio.to_thread(mode.boxes.checkpoint, final["sandbox"])).persisted
            assert await asyncio.to_thread(mode.words, final) == "a b"
            await mode.boxes.adelete_thread("one", saver)
            assert await saver.aget(THREAD) is None
            return final

    final = asyncio.run(main())
    with pytest.raises(deltabox.CheckpointNotFound):
        mode.words(final)


@pytest.mark.parametrize(("options", "left"), [({"idle_timeout": 0.05}, 0), ({"max_idle": 2}, 2), ({"max_idle": 0}, 0)])
def test_idle_threads_give_up_their_sandboxes_and_get_them_back(own_store, workspace, options, left):
    with Sandboxes(workspace, store=own_store, **options) as boxes:
        graph = saved(line(a=boxes.node()(lambda state: mark("a"))))
        for name in "xyz":
            graph.invoke({}, thread(name))
        wait_until(lambda: own_store.stats().sandboxes == left)
        assert words(boxes, graph.invoke({}, thread("x"))) == "a a"


def test_deleting_a_thread_frees_all_of_its_checkpoints_and_no_others(own_store, workspace):
    with Sandboxes(workspace, store=own_store) as boxes:
        make = Mode(boxes, is_async=False)
        subgraph = line(c=make.marker("c")).compile()
        graph = saved(line(a=make.marker("a"), b=make.marker("b", branch="fork"), c=make.caller(subgraph, before="b")))
        other = graph.invoke({}, thread("7/é"))
        held = (set(own_store.checkpoints()), own_store.stats().sandboxes)

        graph.invoke({}, thread(7))
        graph.invoke(None, before(graph, "b", thread(7)).config)
        line(a=make.marker("a")).compile().invoke({})
        boxes.delete_thread(7, graph.checkpointer)
        boxes.delete_thread(None)
        assert (set(own_store.checkpoints()), own_store.stats().sandboxes) == held
        assert (words(boxes, other), graph.get_state(thread("7")).next) == ("a b c", ())
        assert words(boxes, graph.invoke({}, thread(7))) == "a b c"

    assert (own_store.checkpoints(), own_store.stats().sandboxes) == ([], 0)
    with pytest.raises(deltabox.SandboxClosed):
        graph.invoke({}, thread(7))


@pytest.mark.parametrize(
    ("missing", "module", "extra"),
    [
        ("langgraph.graph", "deltabox.langgraph", "langgraph"),
        ("langchain.agents", "deltabox.langgraph", "langgraph"),
        ("deepagents.graph", "deltabox.langgraph.deepagents", "deepagents"),
    ],
)
def test_a_missing_extra_is_named(monkeypatch, missing, module, extra):
    monkeypatch.setitem(sys.modules, missing, None)
    monkeypatch.delitem(sys.modules, module, raising=False)
    with pytest.raises(ImportError, match=rf"pip install '{extra}>="):
        importlib.import_module(module)
