"""The tools and the middleware, in create_agent. A scripted model stands in for the LLM."""

# ruff: noqa: F811

import runpy
import threading
from pathlib import Path

import pytest

pytest.importorskip("langchain.agents", reason="needs deltabox[langgraph]")

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, ToolRetryMiddleware
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, interrupt
from langgraph_kit import (  # noqa: F401
    DURABILITIES,
    THREAD,
    Chat,
    ScriptedModel,
    answers,
    ask,
    boxes,
    failing,
    line,
    mark,
    marking,
    mode,
    saved,
)

import deltabox
from deltabox.langgraph import current
from support import PATIENCE


def agent_with(boxes, script, tools=(), around=(), exclude=(), **options):
    middleware = [*around, boxes.middleware(exclude=exclude)]
    model = ScriptedModel(script=script)
    return create_agent(model, [*boxes.tools(**options), *tools], middleware=middleware, checkpointer=InMemorySaver())


def python(word):
    return "python", {"code": marking(word)}


@pytest.mark.parametrize("durability", DURABILITIES)
def test_parallel_tool_calls_share_a_sandbox_that_goes_back_in_time(mode, durability):
    agent = agent_with(mode.boxes, {"one": [[python("a"), python("a"), python("a")]], "two": [[python("b")]]})
    mode.invoke(agent, ask("one"), durability=durability)
    earlier = agent.get_state(THREAD).config
    assert mode.words(mode.invoke(agent, ask("one"), durability=durability)) == "a a a a a a"
    assert mode.words(mode.invoke(agent, ask("two"), earlier, durability=durability)) == "a a a b"


def test_what_the_tools_answer(mode):
    odd = "a b/$(x) 'é'.txt"
    expected = [
        (("bash", {"command": "mkdir src; cd src; echo out; echo err >&2; (exit 3)"}), "out\nerr\n[exit code 3]"),
        (("bash", {"command": "pwd"}), "/workspace/src\n"),
        (("python", {"code": "print('hi'); 6 * 7"}), "hi\n42"),
        (("python", {"code": "x = 1"}), "[no output]"),
        (("write_file", {"path": odd, "content": "é\r\n"}), f"Wrote {odd}"),
        (("read_file", {"path": odd}), "é\r\n"),
        (
            ("python", {"code": "print('a' * 300 + 'z' * 300, end='')"}),
            f"{'a' * 200}\n[200 characters left out]\n{'z' * 200}",
        ),
    ]
    failures = [
        (("python", {"code": "1 / 0"}), "ZeroDivisionError"),
        (("read_file", {"path": "missing"}), "FileNotFoundError"),
        (("bash", {"command": "echo \0"}), "NUL"),
        (("python", {"code": "s = open('/proc/self/ns/uts')"}), "was undone"),
        (("python", {"code": "s"}), "NameError"),
    ]
    agent = agent_with(mode.boxes, {"go": [[call] for call, _ in expected + failures]}, max_output=400)
    got = answers(mode.invoke(agent, ask("go")))
    assert got[: len(expected)] == [answer for _, answer in expected]
    for answer, (_, part) in zip(got[len(expected) :], failures, strict=True):
        assert part in answer


def test_a_timeout_is_an_answer(mode):
    agent = agent_with(mode.boxes, {"go": [[("bash", {"command": "sleep 1000"})]]}, timeout=0.2)
    assert answers(mode.invoke(agent, ask("go")))[0].endswith("[timed out]")


def test_a_lost_checkpoint_stops_the_agent_and_is_no_answer(mode):
    agent = agent_with(mode.boxes, {"go": [[python("a")]]})
    mode.invoke(agent, ask("go"))
    mode.boxes.delete_thread("one")
    with pytest.raises(deltabox.CheckpointNotFound, match="thread was deleted"):
        mode.invoke(agent, ask("go"))


def test_own_tools_are_undone_when_interrupted_or_retried(mode):
    fail = failing(1)

    @tool
    def careful() -> str:
        """Asks first."""
        mark("b")
        return interrupt("may I?")

    @tool
    def flaky() -> str:
        """Fails once."""
        mark("c")
        return fail(None) or "fine"

    around = [ToolRetryMiddleware(initial_delay=0, jitter=False), HumanInTheLoopMiddleware({"flaky": True})]
    script = {"go": [[("careful", {}), python("a")], [("flaky", {})]]}
    agent = agent_with(mode.boxes, script, [careful, flaky], around)
    mode.invoke(agent, ask("go"))
    assert mode.words(mode.invoke(agent, Command(resume="yes"))) == "a b"
    assert mode.words(mode.invoke(agent, Command(resume={"decisions": [{"type": "approve"}]}))) == "a b c"


def test_excluded_tools_wait_for_no_turn(mode):
    together = threading.Barrier(2, timeout=PATIENCE)

    @tool
    def search() -> str:
        """Needs no sandbox."""
        together.wait()
        with pytest.raises(RuntimeError, match="only inside"):
            current()
        return "found"

    agent = agent_with(mode.boxes, {"go": [[("search", {})] * 2]}, [search], exclude=["search"])
    assert answers(mode.invoke(agent, ask("go"))) == ["found", "found"]


def test_the_tools_in_a_tool_node_and_an_agent_as_a_subgraph(mode):
    calls = [{"name": "python", "args": {"code": marking("a")}, "id": id} for id in "12"]
    model = ScriptedModel(script={"go": [[], [python("b")]]})
    builder = line(
        Chat,
        model=lambda state: {"messages": [AIMessage("", tool_calls=calls)]},
        tools=ToolNode(mode.boxes.tools()),
        agent=create_agent(model, mode.boxes.tools(), middleware=[mode.boxes.middleware()]),
    )
    assert mode.words(mode.invoke(saved(builder), ask("go"))) == "a a b"


def test_the_example(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("DELTABOX_HOME", str(tmp_path / "store"))
    with deltabox.Store() as store:
        runpy.run_path(str(Path(__file__).parents[3] / "examples" / "langgraph_time_travel.py"))
        assert store.checkpoints() == []
    assert capsys.readouterr().out.splitlines() == [
        "Load the prices. -> [3, 4, -1, 5]",
        "Clean up. -> []",
        "It removed ['prices.txt']",
        "Drop the negative prices. -> ([3, 4, 5], '3 4 -1 5\\n')",
    ]
