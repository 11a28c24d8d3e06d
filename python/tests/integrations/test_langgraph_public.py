"""Only the public API of LangGraph and its kin is used, and that is enough for nodes with inputs of their own."""

# ruff: noqa: F811

import ast
import dataclasses
import importlib
import operator
import re
from pathlib import Path
from typing import Annotated

import pytest

pytest.importorskip("langchain.agents", reason="needs deltabox[langgraph]")
pytest.importorskip("deepagents", reason="needs deltabox[deepagents]")

from langchain_core.messages import AIMessage
from langgraph.func import task
from langgraph.graph import START
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, Send, interrupt
from langgraph_kit import (  # noqa: F401
    THREAD,
    Chat,
    State,
    ask,
    before,
    boxes,
    echoing_agent,
    failing,
    line,
    mark,
    marking,
    mode,
    saved,
    side_by_side,
    words,
)
from pydantic import BaseModel
from typing_extensions import TypedDict

import deltabox.langgraph

SOURCES = sorted(Path(deltabox.langgraph.__file__).parent.glob("*.py"))
FRAMEWORKS = re.compile(r"(langgraph|langchain|langchain_core|deepagents)\b")
PRYING = re.compile(r"__pregel|__self__|__closure__|getclosurevars|_getframe|currentframe|\.keywords\b|\bgc\.")


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def private_uses(source, own_attributes):
    yield from PRYING.findall(source)
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if FRAMEWORKS.match(alias.name) and "._" in alias.name)
        elif isinstance(node, ast.ImportFrom) and not node.level and FRAMEWORKS.match(node.module):
            exported = getattr(importlib.import_module(node.module), "__all__", None)
            for name in (alias.name for alias in node.names):
                if "._" in node.module or is_private(name) or (exported and name not in exported):
                    yield f"{node.module}.{name}"
        elif isinstance(node, ast.Attribute) and is_private(node.attr) and node.attr not in own_attributes:
            yield node.attr


def test_no_private_name_is_used():
    nodes = [node for path in SOURCES for node in ast.walk(ast.parse(path.read_text()))]
    own = {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)}
    own |= {
        node.attr
        for node in nodes
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and ast.unparse(node.value) == "self"
    }
    assert [(path.name, use) for path in SOURCES for use in private_uses(path.read_text(), own)] == []
    for prying in (
        "from langgraph._internal._constants import CONF",
        "from langgraph.types import _DC_KWARGS",
        "from langgraph.runtime import DEFAULT_RUNTIME",
        "import langgraph.pregel._loop",
        "options['__pregel_send']",
        "command._update_as_tuples()",
    ):
        assert list(private_uses(prying, own)), prying


class AsDict(TypedDict):
    word: str
    seen: Annotated[list, operator.add]


class AsModel(BaseModel):
    word: str


@dataclasses.dataclass
class AsDataclass:
    word: str


@pytest.mark.parametrize("schema", [AsDict, AsModel, AsDataclass])
@pytest.mark.parametrize("sent", [False, True])
def test_a_node_with_an_input_of_its_own_starts_from_the_graphs_sandbox(mode, schema, sent):
    given = {"word": "b", "seen": []} if schema is AsDict else schema(word="b")

    @mode.boxes.node()
    def b(state: schema):
        assert state == given
        mark("b")

    onward = Command(goto=Send("b", given)) if sent else Command(goto="b", update={"word": "b"})
    graph = saved(line(a=mode.marker("a", lambda state: onward)).add_node(b), interrupt_before=["b"])
    mode.invoke(graph, {})
    assert mode.words(mode.invoke(graph, None)) == "a b"


def test_an_input_schema_hides_the_sandbox_only_from_a_send_and_that_is_named(mode):
    def graph_to(goto):
        builder = line(a=mode.marker("a", lambda state: Command(goto=goto, update={"word": "b"})))
        return saved(builder.add_node("b", mode.marker("b"), input_schema=AsModel))

    assert mode.words(mode.invoke(graph_to("b"), {})) == "a b"
    with pytest.raises(TypeError, match="input_schema if it is the target of a Send"):
        mode.invoke(graph_to(Send("b", {"word": "b"})), {})


class NoteModel(BaseModel):
    note: str | None = None
    sandbox_branches: list | None = None


@dataclasses.dataclass
class NoteClass:
    note: str


@pytest.mark.parametrize("update", [NoteModel(note="n"), NoteClass("n"), [("note", "n")]], ids=type)
def test_the_id_joins_any_form_of_update(mode, update):
    results = [Command(update=update), [Command(update=update)], *([] if isinstance(update, list) else [update])]
    upward = line(a=mode.marker("a", lambda state: Command(graph=Command.PARENT, update=update))).compile()
    for node in (upward, *(mode.marker("a", lambda state, result=result: result) for result in results)):
        builder = line(a=node)
        final = mode.invoke(saved(builder), {})
        assert (final["note"], mode.words(final)) == ("n", "a")


def test_an_edge_sees_the_new_id_and_a_dropped_result_loses_no_work(boxes):
    node, seen = boxes.node()(lambda state: mark("a")), []
    builder = line(a=node).add_node("b", lambda state: node(state) and {"note": "only this"})
    builder.add_conditional_edges("a", lambda state: seen.append(words(boxes, state)) or "b")
    assert (words(boxes, saved(builder).invoke({}, THREAD)), seen) == ("a a", ["a"])


def test_an_agents_streams_have_the_id_and_the_tool_message(boxes):
    parts = list(echoing_agent(boxes, None).stream(ask(f"python: {marking('a')}"), stream_mode=["updates", "messages"]))
    [update] = [part["tools"] for kind, part in parts if kind == "updates" and "tools" in part]
    assert words(boxes, update) == "a"
    assert [part[0] for kind, part in parts if kind == "messages" and part[0].type == "tool"] == update["messages"]


def test_a_tool_node_beside_a_paused_node_keeps_its_work(mode):
    builder = line(Chat, tools=ToolNode(mode.boxes.tools()))
    graph = saved(builder.add_node("ask", lambda state: interrupt("may I?") and None).add_edge(START, "ask"))
    call = {"name": "python", "args": {"code": marking("a")}, "id": "1"}
    mode.invoke(graph, {"messages": [AIMessage("", tool_calls=[call])]})
    assert mode.words(mode.invoke(graph, Command(resume=True))) == "a"


@pytest.mark.parametrize("durability", ["async", "exit"])
def test_a_step_that_runs_again_in_place_does_no_work_twice(mode, durability):
    """LangGraph keeps such a step's ids and writes, and yet repeats its finished tasks."""

    def sorted_words(given, config):
        return sorted(mode.words(mode.invoke(graph, given, config, durability=durability)).split())

    fail = failing(1)
    graph = saved(side_by_side(a=mode.marker("a"), b=mode.marker("b", fail)), interrupt_before=["a"])
    mode.invoke(graph, {})
    edited = graph.update_state(THREAD, {"note": "edited"})
    with pytest.raises(ConnectionError):
        sorted_words(None, edited)
    assert sorted_words(None, edited) == ["a", "b"]

    graph = saved(side_by_side(a=mode.marker("a"), b=mode.marker("b", lambda state: interrupt("may I?") and None)))
    mode.invoke(graph, {}, durability=durability)
    paused = graph.get_state(THREAD).config
    for _ in ("at the head", "once the thread has moved on"):
        assert sorted_words(Command(resume=True), paused) == ["a", "b"]


def test_a_task_of_the_functional_api_is_refused_where_it_could_be_skipped(boxes):
    builder = line(a=boxes.node()(lambda state: task(mark)("a").result()))
    assert words(boxes, builder.compile().invoke({})) == "a"
    with pytest.raises(RuntimeError, match="needs its own @boxes.node"):
        saved(builder).invoke({}, THREAD, durability="exit")
