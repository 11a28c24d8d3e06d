"""Parallel nodes, Send branches and subgraphs: work is shared or picked, and never merged or lost silently."""

# ruff: noqa: F811

import threading

import pytest

pytest.importorskip("langchain.agents", reason="needs deltabox[langgraph]")

from langgraph.errors import InvalidUpdateError
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, RetryPolicy, Send, interrupt
from langgraph_kit import (  # noqa: F401
    DURABILITIES,
    THREAD,
    State,
    before,
    boxes,
    failing,
    line,
    mark,
    mode,
    saved,
    side_by_side,
    words,
    words_in,
)

import deltabox
from deltabox.langgraph import current
from support import PATIENCE, value

RETRY = RetryPolicy(initial_interval=0, jitter=False)


def unordered(mode, state):
    return " ".join(sorted(mode.words(state).split()))


def asking(state):
    interrupt("may I?")


def choose(state):
    return {"sandbox": max(state["sandbox_branches"], key=lambda branch: branch["update"]["score"])["sandbox"]}


@pytest.mark.parametrize("durability", DURABILITIES)
def test_parallel_nodes_share_and_only_the_interrupted_one_runs_again(mode, durability):
    graph = saved(side_by_side(a=mode.marker("a"), b=mode.marker("b", asking), c=mode.marker("c")))
    mode.invoke(graph, {}, durability=durability)
    assert unordered(mode, graph.get_state(THREAD).values) == "a c"
    paused = graph.get_state(THREAD).config
    assert unordered(mode, mode.invoke(graph, Command(resume=True), durability=durability)) == "a b c"

    mode.invoke(graph, None, paused, durability=durability)
    assert unordered(mode, mode.invoke(graph, Command(resume=True), durability=durability)) == "a b c"


def test_a_retry_keeps_the_work_of_parallel_nodes(mode):
    builder = side_by_side(b=mode.marker("b"), c=mode.marker("c"))
    builder.add_node("a", mode.marker("a", failing(2)), retry_policy=RETRY).add_edge(START, "a")
    assert unordered(mode, mode.invoke(saved(builder), {})) == "a b c"


def test_more_plain_nodes_than_the_loop_has_threads(mode):
    nodes = {f"n{number}": mode.boxes.node()(lambda state: mark("x")) for number in range(8)}
    assert mode.words(mode.invoke(saved(side_by_side(a=mode.marker("x"), **nodes)), {})) == " ".join("x" * 9)


def test_send_branches_run_at_once_in_forks_and_one_is_picked(mode):
    together, draws = threading.Barrier(3, timeout=PATIENCE), set()

    @mode.boxes.node(branch="fork")
    def attempt(sent):
        together.wait()
        mark(sent["word"])
        draws.add(value(current(), "random.random()"))
        return {"score": len(sent["word"])}

    seed = mode.boxes.node()(lambda state: value(current(), "import random; random.seed(1)"))
    builder = line(seed=seed, a=mode.marker("a")).add_node(attempt).add_node(choose).add_node("z", mode.marker("z"))
    builder.add_conditional_edges("a", lambda state: [Send("attempt", {"word": word}) for word in ("x", "yyy", "ww")])
    graph = saved(builder.add_edge("attempt", "choose").add_edge("choose", "z"))
    final = mode.invoke(graph, {})
    assert (mode.words(final), len(draws)) == ("a yyy z", 3)
    assert [mode.words(branch) for branch in final["sandbox_branches"]] == ["a x", "a yyy", "a ww"]
    assert mode.words(before(graph, "choose").values) == "a"

    other = graph.update_state(before(graph, "z").config, {"sandbox": final["sandbox_branches"][0]["sandbox"]})
    assert mode.words(mode.invoke(graph, None, other)) == "a x z"


def test_a_node_that_sends_its_state_on_sends_its_work_too(mode):
    def sending(node):
        return lambda state: Command(goto=[Send(node, state)])

    builder = line(a=mode.marker("a", sending("b"))).add_node("b", mode.marker("b", sending("c"), branch="fork"))
    final = mode.invoke(saved(builder.add_node("c", mode.marker("c", branch="fork"))), {})
    assert [mode.words(state) for state in (final, *final["sandbox_branches"])] == ["a", "a b c"]


def test_a_shared_node_cannot_be_sent_another_sandbox(mode):
    builder = line(a=mode.marker("a")).add_node("b", mode.marker("b"))
    builder.add_conditional_edges("a", lambda state: [Send("b", {"sandbox": "start"})])
    with pytest.raises(ValueError, match="another sandbox"):
        mode.invoke(saved(builder), {})


@pytest.mark.parametrize("durability", DURABILITIES)
def test_a_subgraph_as_a_node(mode, durability):
    subgraph = line(b=mode.marker("b"), c=mode.marker("c", asking)).compile()
    graph = saved(line(a=mode.marker("a"), inner=subgraph, d=mode.marker("d")))
    mode.invoke(graph, {}, durability=durability)
    assert mode.words(mode.invoke(graph, Command(resume=True), durability=durability)) == "a b c d"


@pytest.mark.parametrize("called", [False, True])
def test_time_travel_into_a_subgraph(mode, called):
    subgraph = line(b=mode.marker("b"), c=mode.marker("c", asking)).compile()
    graph = saved(line(inner=mode.caller(subgraph, before="a") if called else subgraph, d=mode.marker("d")))
    mode.invoke(graph, {})
    inside = graph.get_state(THREAD, subgraphs=True).tasks[0].state.config
    assert mode.words(mode.invoke(graph, Command(resume=True))) == "a " * called + "b c d"
    mode.invoke(graph, None, inside)
    assert mode.words(mode.invoke(graph, Command(resume=True))) == "a " * called + "b c d"


@pytest.mark.parametrize("called", [False, True])
def test_a_command_to_the_parent_carries_the_sandbox(mode, called):
    subgraph = line(b=mode.marker("b", lambda state: Command(graph=Command.PARENT, goto="c"))).compile()
    builder = line(a=mode.marker("a"), inner=mode.caller(subgraph) if called else subgraph)
    assert mode.words(mode.invoke(saved(builder.add_node("c", mode.marker("c"))), {})) == "a b c"


def test_parallel_subgraphs_are_refused_unless_they_share_or_fork(mode):
    subgraphs = {word: line(one=mode.marker(word), two=mode.marker(word)).compile() for word in "ab"}
    with pytest.raises(InvalidUpdateError, match="cannot be merged"):
        mode.invoke(saved(side_by_side(**subgraphs)), {})

    sharing = side_by_side(**{word: mode.caller(subgraph) for word, subgraph in subgraphs.items()})
    assert mode.words(mode.invoke(saved(sharing), {})) in ("a a b b", "b b a a")

    forking = side_by_side(**{word: mode.caller(subgraph, branch="fork") for word, subgraph in subgraphs.items()})
    assert [mode.words(branch) for branch in mode.invoke(saved(forking), {})["sandbox_branches"]] == ["a a", "b b"]


def test_a_subgraph_that_is_not_given_the_sandbox_is_refused(mode):
    subgraph = line(b=mode.marker("b")).compile()
    forgetful = line(a=mode.marker("a"), inner=lambda state: subgraph.invoke({}))
    for builder in [line(MessagesState, inner=subgraph), *([] if mode.is_async else [forgetful])]:
        with pytest.raises(ValueError, match="not given its parent's sandbox"):
            mode.invoke(saved(builder), {})


@pytest.mark.parametrize("given", [dict, lambda state: {}], ids=["state", "nothing"])
def test_a_subgraph_called_from_a_node_works_in_its_sandbox(mode, given):
    inner = StateGraph(State).add_node("c", mode.marker("c", failing(1)), retry_policy=RETRY)
    inner.add_node("d", mode.marker("d", asking)).add_edge(START, "c").add_edge("c", "d")
    graph = saved(line(a=mode.marker("a"), outer=mode.caller(inner.compile(), before="b", given=given)))
    assert mode.words(mode.invoke(graph, {})) == "a"
    assert mode.words(mode.invoke(graph, Command(resume=True))) == "a b c d"


def test_a_node_and_its_subgraphs_see_each_others_work_and_are_retried_together(boxes):
    subgraph, fail = line(inner=boxes.node()(lambda state: mark("in"))).compile(), failing(1)

    @boxes.node()
    def outer(state):
        result = subgraph.invoke(state)
        mark("between")
        result = subgraph.invoke(result)
        mark("after")
        fail(state)
        return result

    graph = saved(StateGraph(State).add_node(outer, retry_policy=RETRY).add_edge(START, "outer"))
    assert words(boxes, graph.invoke({}, THREAD)) == "in between in after"


def test_work_of_a_subgraph_that_is_skipped_on_resuming_comes_back_or_is_refused(mode):
    subgraph = line(b=mode.marker("b")).compile()
    graph = saved(line(a=mode.marker("a"), outer=mode.caller(subgraph, then=asking)))
    mode.invoke(graph, {})
    assert mode.words(mode.invoke(graph, Command(resume=True))) == "a b"

    graph = saved(line(outer=mode.caller(subgraph, before="a", then=asking)))
    mode.invoke(graph, {})
    with pytest.raises(deltabox.Conflict, match="skipped a subgraph"):
        mode.invoke(graph, Command(resume=True))


def test_a_later_subgraph_gets_the_work_of_a_skipped_one(boxes):
    first = line(a=boxes.node()(lambda state: mark("a"))).compile()
    second = line(b=boxes.node()(lambda state: asking(state) or mark("b"))).compile()
    graph = saved(line(outer=boxes.node()(lambda state: first.invoke({}) and second.invoke({}))))
    graph.invoke({}, THREAD)
    assert words(boxes, graph.invoke(Command(resume=True), THREAD)) == "a b"


@pytest.mark.parametrize("first", ["subgraph", "sibling"])
def test_a_paused_subgraph_never_drops_the_work_of_a_parallel_node(boxes, first):
    started = threading.Event()
    subgraph = line(a=boxes.node()(lambda state: mark("a")), ask=asking).compile()
    bodies = {"subgraph": subgraph.invoke, "sibling": lambda state: mark("b")}

    def in_order(name):
        node = boxes.node()(lambda state: started.set() or bodies[name](state))
        return node if name == first else lambda state: started.wait(PATIENCE) and node(state)

    graph = saved(side_by_side(**{name: in_order(name) for name in bodies}))
    graph.invoke({}, THREAD)
    if first == "sibling":
        assert words(boxes, graph.invoke(Command(resume=True), THREAD)) == "b a"
    else:
        with pytest.raises(deltabox.Conflict, match="lacks the work of a parallel task"):
            graph.invoke(Command(resume=True), THREAD)


def test_a_subgraphs_choice_among_its_forks_must_be_returned(mode):
    attempt = mode.marker("b", lambda state: {"score": 1}, branch="fork")
    subgraph = line(attempt=attempt, choose=choose).compile()
    assert mode.words(mode.invoke(saved(line(outer=mode.caller(subgraph, before="a", then=dict))), {})) == "a b"
    with pytest.raises(deltabox.Conflict, match="Return its 'sandbox'"):
        mode.invoke(saved(line(outer=mode.caller(subgraph))), {})


def test_an_undecorated_node_of_a_subgraph_gets_the_sandbox_only_if_it_cannot_be_skipped(boxes):
    def graph_with(checkpointer):
        subgraph = line(plain=lambda state: mark("a")).compile(checkpointer)
        return saved(line(outer=boxes.node()(lambda state: subgraph.invoke({}))))

    assert words(boxes, graph_with(False).invoke({}, THREAD)) == "a"
    with pytest.raises(RuntimeError, match="needs its own @boxes.node"):
        graph_with(None).invoke({}, THREAD)


def test_work_that_was_built_on_is_not_done_twice(boxes):
    done, step = threading.Event(), boxes.node()(lambda state: mark("x"))

    def asks_afterwards(state):
        step(state)
        done.set()
        asking(state)

    graph = saved(side_by_side(a=asks_afterwards, b=lambda state: done.wait(PATIENCE) and step(state)))
    graph.invoke({}, THREAD)
    with pytest.raises(deltabox.Conflict, match="must run again"):
        graph.invoke(Command(resume=True), THREAD)
