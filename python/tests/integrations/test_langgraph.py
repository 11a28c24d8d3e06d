"""A sandbox follows a thread from node to node, and back in time."""

# ruff: noqa: F811

import asyncio
import dataclasses
import urllib.request
from typing import Literal

import pytest

pytest.importorskip("langchain.agents", reason="needs deltabox[langgraph]")

from langgraph.errors import InvalidUpdateError, NodeTimeoutError
from langgraph.graph import END, START, StateGraph
from langgraph.runtime import Runtime
from langgraph.types import Command, RetryPolicy, interrupt
from langgraph_kit import DURABILITIES, THREAD, State, before, boxes, failing, line, mark, mode, saved, words, words_in  # noqa: F401
from typing_extensions import TypedDict

import deltabox
from deltabox.langgraph import Sandboxes, current
from support import PATIENCE, execute, read_until, runs


@pytest.mark.parametrize("durability", DURABILITIES)
def test_every_graph_checkpoint_is_paired_with_its_own_state(mode, durability):
    def noting(word):
        return mode.marker(word, lambda state: {"note": f"{state.get('note', '')} {word}".strip()})

    graph = saved(line(a=noting("a"), b=noting("b")))
    mode.invoke(graph, {}, durability=durability)
    assert mode.words(mode.invoke(graph, {}, durability=durability)) == "a b a b"
    for snapshot in graph.get_state_history(THREAD):
        assert mode.words(snapshot.values) == snapshot.values.get("note", "")


@pytest.mark.parametrize("durability", DURABILITIES)
def test_time_travel(mode, durability):
    graph = saved(line(a=mode.marker("a"), b=mode.marker("b")))
    first = mode.invoke(graph, {})
    latest, middle, beginning = graph.get_state(THREAD), before(graph, "b"), before(graph, "a")
    for past in (middle, beginning):
        again = mode.invoke(graph, None, past.config, durability=durability)
        assert (mode.words(again), again["sandbox"] != first["sandbox"]) == ("a b", True)
    assert mode.words(mode.invoke(graph, {}, middle.config, durability=durability)) == "a a b"
    assert mode.words(mode.invoke(graph, {}, latest.config, durability=durability)) == "a b a b"


def test_update_state(mode):
    graph = saved(line(a=mode.marker("a"), b=mode.marker("b")))
    mode.invoke(graph, {})
    middle = before(graph, "b")
    changed = mode.invoke(graph, None, graph.update_state(middle.config, {"note": "changed"}))
    assert (changed["note"], mode.words(changed)) == ("changed", "a b")

    graph.update_state(THREAD, {"sandbox": middle.values["sandbox"]})
    assert mode.words(mode.invoke(graph, {"sandbox": None})) == "a a b"
    assert mode.words(mode.invoke(graph, {"sandbox": "start"})) == "a b"
    for bad, message in (("new", "would drop"), (7, "id of a checkpoint")):
        with pytest.raises(InvalidUpdateError, match=message):
            graph.update_state(THREAD, {"sandbox": bad})


@pytest.mark.parametrize("durability", DURABILITIES)
def test_an_interrupted_node_starts_again_from_its_entry_state(mode, durability):
    graph = saved(line(a=mode.marker("a"), b=mode.marker("b", lambda state: {"note": interrupt(1) + interrupt(2)})))
    assert mode.words(mode.invoke(graph, {}, durability=durability)) == "a"
    mode.invoke(graph, Command(resume="x"), durability=durability)
    final = mode.invoke(graph, Command(resume="y"), durability=durability)
    assert (final["note"], mode.words(final)) == ("xy", "a b")


def test_a_retry_and_a_run_after_a_failure_do_too(mode):
    retry = RetryPolicy(initial_interval=0, jitter=False, max_attempts=2)
    builder = line(a=mode.marker("a")).add_node("b", mode.marker("b", failing(3)), retry_policy=retry)
    graph = saved(builder.add_edge("a", "b"))
    with pytest.raises(ConnectionError):
        mode.invoke(graph, {})
    assert mode.words(mode.invoke(graph, None)) == "a b"


def test_an_error_handler_gets_the_entry_state(mode):
    builder = line(a=mode.marker("a")).add_node("b", mode.marker("b", failing(1)), error_handler=mode.marker("handled"))
    assert mode.words(mode.invoke(saved(builder.add_edge("a", "b")), {})) == "a handled"


def test_a_server_runs_on_between_nodes_and_goes_back_in_time(boxes):
    server = """
        import http.server, itertools, threading
        visits = itertools.count(1)
        class Counter(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                self.wfile.write(b"HTTP/1.0 200 OK\\r\\n\\r\\n%d" % next(visits))
        threading.Thread(target=http.server.HTTPServer(("127.0.0.1", 8000), Counter).serve_forever).start()
    """

    @boxes.node()
    def serve(state):
        execute(current(), server)
        read_until(current().start("echo up; exec sleep 1000"), "up\n")
        return {"note": "http://{}:{}".format(*current().expose(8000))}

    def get(state):
        return int(urllib.request.build_opener(urllib.request.ProxyHandler({})).open(state["note"]).read())

    @boxes.node()
    def look(state):
        seen.append((get(state), runs(current(), "sleep 1000")))

    seen = []
    graph = saved(line(serve=serve, plain=lambda state: seen.append(get(state)), look=look))
    graph.invoke({}, THREAD)
    graph.invoke(None, before(graph, "look").config)
    assert seen == [1, (2, True), (1, True)]


def test_reading_history_moves_no_sandbox(boxes):
    held = []
    graph = saved(line(a=boxes.node()(lambda state: mark("a") or held.append(current()))))
    graph.invoke({}, THREAD)
    for snapshot in graph.get_state_history(THREAD):
        graph.get_state(snapshot.config)
    assert words_in(held[0]) == "a"


def test_threads_are_apart_and_need_no_saver(mode):
    builder = line(a=mode.marker("a"), b=mode.marker("b"))
    configs = [{"configurable": {"thread_id": number}} for number in range(3)]
    for graph, config in ((saved(builder), configs), (builder.compile(), None)):
        finals = asyncio.run(graph.abatch([{}] * 3, config)) if mode.is_async else graph.batch([{}] * 3, config)
        assert [mode.words(final) for final in finals] == ["a b"] * 3


def test_nodes_keep_their_signatures_and_may_return_anything(boxes):
    class Narrow(TypedDict):
        note: str

    @dataclasses.dataclass
    class Update:
        note: str

    @boxes.node()
    def whole(state):
        mark("whole")
        return {**state, "note": "whole"}

    @boxes.node()
    def narrow(state: Narrow, config, runtime: Runtime) -> Command[Literal["last"]]:
        assert state == {"note": "whole"}
        mark(config["configurable"]["thread_id"] + runtime.context)
        return Command(goto="last")

    @boxes.node()
    def last(state):
        mark("last")
        return Update("end")

    graph = saved(StateGraph(State).add_sequence([whole, narrow]).add_node(last).add_edge(START, "whole"))
    assert {("narrow", "last"), ("last", END)} <= {edge[:2] for edge in graph.get_graph().edges}
    *_, update = graph.stream({}, THREAD, context="!")
    assert (update["last"]["note"], words(boxes, update["last"])) == ("end", "whole one! last")


def test_a_node_that_leaves_the_sandbox_alone_takes_no_checkpoint(mode):
    graph = saved(line(a=mode.marker("a"), b=mode.boxes.node()(lambda state: None)))
    assert mode.invoke(graph, {})["sandbox"] == before(graph, "b").values["sandbox"]


def test_a_timeout_and_a_cancellation_undo_the_node(boxes):
    async def main():
        running = asyncio.Event()

        @boxes.node()
        async def work(state):
            await asyncio.to_thread(mark, "work")
            if hang:
                await current().aio.run("echo; sleep 1000", on_output=lambda text: running.set())

        def graph_with(timeout):
            return saved(StateGraph(State).add_node(work, timeout=timeout).add_edge(START, "work"))

        hang, hasty, patient = True, graph_with(0.2), graph_with(PATIENCE)
        with pytest.raises(NodeTimeoutError):
            await hasty.ainvoke({}, THREAD)
        running.clear()
        run = asyncio.ensure_future(patient.ainvoke({}, THREAD))
        await asyncio.wait_for(running.wait(), PATIENCE)
        run.cancel()
        await asyncio.wait([run])
        hang = False
        return await patient.ainvoke(None, THREAD)

    assert words(boxes, asyncio.run(main())) == "work"


def test_state_that_cannot_be_saved_fails_the_node(boxes):
    @boxes.node()
    def b(state):
        mark("b")
        if state["note"]:
            execute(current(), "odd = open('/proc/self/ns/uts')")

    graph = saved(line(b=b))
    with pytest.raises(deltabox.UnsupportedState, match="(?i)namespace"):
        graph.invoke({"note": "odd"}, THREAD)
    assert words(boxes, graph.invoke({"note": ""}, THREAD)) == "b"


def test_misuse_is_named(boxes):
    class Plain(TypedDict):
        note: str

    node = boxes.node()(lambda state: None)
    for error, message, attempt in [
        (RuntimeError, "only inside", current),
        (RuntimeError, "only inside", lambda: line(a=lambda state: current()).compile().invoke({})),
        (RuntimeError, "while its graph runs", lambda: node({})),
        (TypeError, "derive from SandboxState", lambda: line(Plain, a=node).compile().invoke({})),
        (deltabox.CheckpointNotFound, "'nope'", lambda: line(a=node).compile().invoke({"sandbox": "nope"})),
        (TypeError, "a function", lambda: boxes.node()(line(a=node).compile())),
        (ValueError, "branch", lambda: boxes.node(branch="merge")),
        (TypeError, "netwrok", lambda: Sandboxes(netwrok=True)),
        (TypeError, "persist", lambda: Sandboxes(persist="yes")),
        (ValueError, "idle_timeout", lambda: Sandboxes(idle_timeout=-1)),
        (TypeError, "exclude", lambda: boxes.middleware(exclude="search")),
    ]:
        with pytest.raises(error, match=message):
            attempt()
