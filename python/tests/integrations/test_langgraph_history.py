"""A thread's start, and its copies, outlast restarts and the deletion of other threads."""

import asyncio
import collections
import contextlib
import sqlite3

import pytest

pytest.importorskip("langchain.agents", reason="needs deltabox[langgraph]")
pytest.importorskip("langgraph.checkpoint.sqlite", reason="needs langgraph-checkpoint-sqlite")

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver, PersistentDict
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command, Send, interrupt
from langgraph_kit import THREAD, Mode, before, echoing_agent, line, mark, say, side_by_side, thread, words

import deltabox
from deltabox.langgraph import Sandboxes, current


@pytest.fixture
def program(tmp_path, workspace):
    """Each use is as a new program: it has only what the last left on disk."""

    @contextlib.contextmanager
    def run():
        with (
            SqliteSaver.from_conn_string(str(tmp_path / "threads.db")) as saver,
            deltabox.Store(tmp_path / "store") as store,
            Sandboxes(workspace, store=store) as boxes,
        ):
            yield boxes, saver, store

    (workspace / "version").write_text("first")
    return run


def copy_thread(saver, source, target):
    """With all of its history, as a server's `threads.copy` does."""
    with saver.cursor() as cursor:
        for table in ("checkpoints", "writes"):
            rows = cursor.execute(f"select * from {table} where thread_id = ?", (source,)).fetchall()
            for row in rows:
                cursor.execute(f"insert into {table} values ({','.join('?' * len(row))})", (target, *row[1:]))


def first_step(graph, config=THREAD):
    return list(graph.get_state_history(config))[-2].config


def reader(boxes, then=lambda: None, **options):
    def read(state):
        note = current().files.read("version")
        then()
        return {"note": note}

    return boxes.node(**options)(read)


def assert_empty(store):
    assert (store.usage().checkpoints, list(store.path.glob("deltabox-langgraph/*"))) == ({}, [])


def test_the_first_step_has_the_workspace_that_the_thread_began_with(program, workspace):
    with program() as (boxes, saver, _):
        assert say(echoing_agent(boxes, saver), "bash: cat version; rm version") == "first"
    (workspace / "version").write_text("second")
    with program() as (boxes, saver, store):
        agent = echoing_agent(boxes, saver)
        assert say(agent, "bash: cat version", thread("younger")) == "second"
        assert say(agent, "bash: cat version", first_step(agent)) == "first"
        agent.update_state(THREAD, {"sandbox": "start"})
        assert say(agent, "bash: cat version") == "first"
        for start, version in ((boxes.checkpoint("new", "one", saver), "first"), (boxes.checkpoint("new"), "second")):
            with start.fork()[0] as box:
                assert box.files.read("version") == version

        saver.delete_thread("one")  # behind the back of boxes
        assert say(agent, "bash: cat version") == "second"
        for name in ("one", "younger"):
            boxes.delete_thread(name, saver)
        assert_empty(store)


@pytest.mark.parametrize("durability", ["async", "exit"])
def test_a_thread_that_paused_in_its_first_node_or_only_forked_keeps_its_start(program, workspace, durability):
    def graphs(boxes, saver):
        pausing = line(read=reader(boxes, lambda: interrupt("may I?"))).compile(saver)
        forks = side_by_side(a=reader(boxes, branch="fork")).add_node("b", boxes.node(branch="fork")(lambda _: None))
        return pausing, forks.add_edge("__start__", "b").compile(saver)

    with program() as (boxes, saver, _):
        for graph, name in zip(graphs(boxes, saver), ("paused", "forked"), strict=True):
            graph.invoke({}, thread(name), durability=durability)
        copy_thread(saver, "paused", "copy")
    (workspace / "version").write_text("second")
    with program() as (boxes, saver, _):
        pausing, forks = graphs(boxes, saver)
        assert pausing.invoke(Command(resume=True), thread("paused"))["note"] == "first"
        assert forks.invoke({}, thread("forked"))["note"] == "first"
        boxes.delete_thread("paused", saver)
        assert pausing.invoke(Command(resume=True), thread("copy"))["note"] == "first"


def test_copies_stay_whole_and_the_last_of_them_frees_all(program, workspace):
    with program() as (boxes, saver, store):
        agent = echoing_agent(boxes, saver)
        for request in ("python: x = 1", "python: x = 2", "python: x = 3"):
            say(agent, request)
            if request.endswith("2"):
                copy_thread(saver, "one", "whole")
                agent.update_state(thread("last"), agent.get_state(THREAD).values, as_node="model")
        past = before(agent, "tools", thread("whole")).config
    (workspace / "version").write_text("second")

    with program() as (boxes, saver, store):
        boxes.delete_thread("one", saver)
        assert len(store.usage().checkpoints) == 3  # the start, and all but x = 3
    with program() as (boxes, saver, store):
        agent = echoing_agent(boxes, saver)
        assert say(agent, "python: x", thread("whole")) == "2"
        assert say(agent, "python: x", past) == "1"
        assert say(agent, "bash: cat version", first_step(agent, thread("whole"))) == "first"

        boxes.delete_thread("whole", saver)
        assert len(store.usage().checkpoints) == 2
        assert say(agent, "python: x", thread("last")) == "2"
        agent.update_state(thread("last"), {"sandbox": "start"})
        assert say(agent, "bash: cat version", thread("last")) == "first"

        saver.delete_thread("last")
        boxes.delete_thread("last")
        assert_empty(store)


def test_a_copy_of_a_paused_thread_resumes_with_the_work_of_its_finished_tasks(program):
    def graph_of(boxes, saver):
        make = Mode(boxes, is_async=False)
        paused = make.caller(line(b=make.marker("b")).compile(), then=lambda state: interrupt("may I?") and None)
        return line(a=make.marker("a"), outer=paused).compile(saver)

    with program() as (boxes, saver, _):
        graph = graph_of(boxes, saver)
        graph.invoke({}, THREAD)
        copy_thread(saver, "one", "copy")
        boxes.delete_thread("one", saver)
        assert words(boxes, graph.invoke(Command(resume=True), thread("copy"))) == "a b"


@pytest.mark.parametrize("where", ["branch", "send", "own key"])
def test_an_id_is_found_wherever_the_state_has_it(own_store, workspace, where):
    with Sandboxes(workspace, store=own_store) as boxes:
        saver = InMemorySaver()
        made = line(a=Mode(boxes, False).marker("a")).compile(saver).invoke({}, THREAD)
        update = {
            "branch": {"sandbox_branches": [{"node": "a", "sandbox": made["sandbox"], "update": None}]},
            "send": Command(goto=Send("b", made)),
            "own key": {"note": made["sandbox"]},
        }[where]
        keeper = line(a=lambda state: update).add_node("b", lambda state: None).compile(saver, interrupt_before=["b"])
        keeper.invoke({}, thread("keeper"))
        boxes.delete_thread("one")  # it knows the saver from the run
        assert words(boxes, made) == "a"
    assert (own_store.checkpoints(), list(own_store.path.glob("deltabox-langgraph/*"))) == ([], [])


def test_deleting_a_copy_leaves_the_original_even_in_another_saver(program):
    with program() as (boxes, saver, _):
        original, scratch = echoing_agent(boxes, saver), echoing_agent(boxes, InMemorySaver())
        say(original, "python: x = 1")
        scratch.update_state(thread("copy"), original.get_state(THREAD).values, as_node="model")
        assert say(scratch, "python: x += 1; x", thread("copy")) == "2"
        boxes.delete_thread("copy", scratch.checkpointer)
        assert say(original, "python: x") == "1"


def test_with_no_saver_to_ask_nothing_is_freed(program):
    with program() as (boxes, saver, _):
        say(echoing_agent(boxes, saver), "python: x = 1")
        copy_thread(saver, "one", "copy")
    with program() as (boxes, saver, _):
        with pytest.raises(ValueError, match="pass the saver"):
            boxes.delete_thread("one")
        assert say(echoing_agent(boxes, saver), "python: x", thread("copy")) == "1"


def test_a_saver_that_cannot_be_read_costs_nothing(own_store, workspace):
    with Sandboxes(workspace, store=own_store) as boxes:
        with SqliteSaver.from_conn_string(":memory:") as saver:
            made = line(a=Mode(boxes, False).marker("a")).compile(saver).invoke({}, THREAD)
        with pytest.raises(sqlite3.ProgrammingError, match="closed"):
            boxes.delete_thread("one")
        assert words(boxes, made) == "a"


class OnlyAsync(BaseCheckpointSaver):
    def __init__(self):
        super().__init__()
        inner = InMemorySaver()
        for name in ("aget_tuple", "alist", "aput", "aput_writes", "adelete_thread", "get_next_version"):
            setattr(self, name, getattr(inner, name))


def test_a_saver_with_only_async_methods_and_copies_deleted_at_once(own_store, workspace):
    async def main(boxes, saver):
        graph = line(a=boxes.node()(lambda state: mark("a"))).compile(saver)
        made = await graph.ainvoke({}, THREAD)
        for name in "xyz":
            await graph.aupdate_state(thread(name), made, as_node="a")
        await boxes.adelete_thread("one", saver)
        assert await asyncio.to_thread(words, boxes, await graph.ainvoke({}, thread("x"))) == "a a"
        await asyncio.gather(*(boxes.adelete_thread(name, saver) for name in "xyz"))

    with Sandboxes(workspace, store=own_store) as boxes:
        asyncio.run(main(boxes, OnlyAsync()))
        assert_empty(own_store)


def test_checkpoints_are_persisted_unless_the_saver_surely_forgets(own_store, workspace, tmp_path):
    class Subclass(InMemorySaver):
        pass

    def in_file(*default):
        return PersistentDict(*default, filename=str(tmp_path / "pickled"))

    savers = [
        InMemorySaver(),
        InMemorySaver(factory=collections.defaultdict),
        Subclass(),
        InMemorySaver(factory=in_file),
    ]
    with Sandboxes(workspace, store=own_store) as boxes:
        # The subgraph saves nothing itself, but its parent remembers the id.
        builder = line(inner=line(a=Mode(boxes, False).marker("a")).compile(checkpointer=False))
        finals = [builder.compile(saver).invoke({}, THREAD) for saver in savers]
        assert [boxes.checkpoint(final["sandbox"]).persisted for final in finals] == [False, False, True, True]
