"""A thread goes on after the helper's death, a change of CPU, and code that cannot be interrupted."""

# ruff: noqa: F811

import os
import signal

import pytest

pytest.importorskip("langchain.agents", reason="needs deltabox[langgraph]")
pytest.importorskip("langgraph.checkpoint.sqlite", reason="needs langgraph-checkpoint-sqlite")

from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.prebuilt import ToolNode
from langgraph.types import Command
from langgraph_kit import THREAD, Chat, answers, ask, boxes, echoing_agent, line, mode, saved, say, thread  # noqa: F401

import deltabox
from deltabox.langgraph import Sandboxes, current
from outside import children
from support import wait_until


def test_after_the_helpers_death_saved_threads_and_new_ones_work(tmp_path, workspace):
    others = children(os.getpid())

    def kill_helper():
        [launcher] = children(os.getpid()) - others
        os.kill(launcher, signal.SIGKILL)
        wait_until(lambda: launcher not in children(os.getpid()))

    with (
        SqliteSaver.from_conn_string(":memory:") as saver,
        deltabox.Store(tmp_path / "store") as store,
        Sandboxes(workspace, store=store, max_idle=2) as boxes,
    ):
        agent, forgetful = echoing_agent(boxes, saver), echoing_agent(boxes, InMemorySaver())
        say(agent, "python: x = 'closed'", thread("closed"))
        say(forgetful, "python: x = 'lost'", thread("lost"))
        say(agent, "python: x = 'idle'", thread("idle"))
        kill_helper()
        for name in ("idle", "closed"):
            assert say(agent, "python: x", thread(name)) == repr(name)
        with pytest.raises(deltabox.CheckpointNotFound):
            say(forgetful, "python: x", thread("lost"))
        for graph, name in ((agent, "new"), (forgetful, "newer")):
            kill_helper()
            assert say(graph, "bash: cat README", thread(name)) == (workspace / "README").read_text()

        @boxes.node()
        def node(state):
            current().run_code("x += '!'")
            if state["note"]:
                kill_helper()
            return {"note": current().run_code("x").text}

        graph, start = line(node=node).compile(saver), agent.get_state(thread("idle")).values["sandbox"]
        with pytest.raises(deltabox.SandboxClosed):
            graph.invoke({"note": "die", "sandbox": start}, THREAD)
        assert graph.invoke({"note": ""}, THREAD)["note"] == "'idle!'"


@pytest.fixture
def moved(boxes, monkeypatch):
    """The id of some work whose processes cannot go on. Only the refusal is staged, as a test has only one CPU."""
    stranded = echoing_agent(boxes, None).invoke(ask("python: x = open('kept', 'w').write('work')"))["sandbox"]
    rollback = deltabox.Sandbox.rollback

    def refusing(box, checkpoint, *, processes=True):
        if processes and checkpoint.id == stranded:
            raise deltabox.HostUnsupported("they started on another CPU")
        rollback(box, checkpoint, processes=processes)

    monkeypatch.setattr(deltabox.Sandbox, "rollback", refusing)
    return stranded


@pytest.mark.parametrize("caller", ["middleware", "tool node", "own tool"])
def test_on_another_cpu_a_thread_keeps_its_files_and_the_model_is_told_once(mode, moved, caller):
    @tool("python")
    def own(code: str) -> Command:
        """A user's, which answers with a Command."""
        answer = ToolMessage([{"type": "text", "text": current().run_code(code).text}], tool_call_id=code)
        return Command(update={"messages": [answer]})

    def said(code, **state):
        call = AIMessage("", tool_calls=[{"name": "python", "args": {"code": code}, "id": code}])
        return answers(mode.invoke(graph, {"messages": [call], **state}))[-1]

    middleware = mode.boxes.middleware()
    wrappers = {"wrap_tool_call": middleware.wrap_tool_call, "awrap_tool_call": middleware.awrap_tool_call}
    tools = ToolNode([own] if caller == "own tool" else mode.boxes.tools(), **{} if caller == "tool node" else wrappers)
    # A node of the user's own gets there first, and tells no model.
    graph = saved(line(Chat, look=mode.boxes.node()(lambda state: current() and None), tools=tools))
    with pytest.warns(RuntimeWarning, match="without its processes.*another CPU"):
        notice, answer = said("open('kept').read(), 'x' in globals()", sandbox=moved).split("\n")
    assert ("variables" in notice, "are gone" in notice, answer) == (True, True, "('work', False)")
    assert said("1") == "1"


def test_code_that_cannot_be_interrupted_is_reported_and_then_ended(mode):
    saver = InMemorySaver()
    patient, hasty = echoing_agent(mode.boxes, saver), echoing_agent(mode.boxes, saver, timeout=1)

    def said(agent, request):
        return answers(mode.invoke(agent, ask(request)))[-1]

    said(patient, "python: x = open('kept', 'w').write('work')")
    assert "still running" in said(hasty, "python: sum(range(10**13))")
    assert "restarted" in said(patient, "python: open('ran', 'w')")
    assert said(patient, "python: import os; 'x' in globals(), open('kept').read(), os.path.exists('ran')") == str(
        (False, "work", False)
    )


def test_a_shell_that_cannot_answer_does_not_hold_up_the_next_command(boxes):
    saver, held = InMemorySaver(), thread("held")
    patient, hasty = echoing_agent(boxes, saver), echoing_agent(boxes, saver, timeout=0.01)
    pid = say(patient, "bash: echo $$", held)
    say(patient, f"python: import os, signal; os.kill({int(pid)}, signal.SIGSTOP)", held)
    assert "still running" in say(hasty, "bash: true", held)
    assert say(patient, "bash: echo on", held).endswith("in a new one, without its directory or variables.]\non\n")


def test_a_thread_that_breaks_its_tmp_goes_on(boxes):
    agent = echoing_agent(boxes, InMemorySaver())
    damage = "test -e /workspace/README && mv /tmp /tmp.old && ln -s tmp /tmp && echo broken"
    assert (say(agent, f"bash: {damage}"), say(agent, "bash: echo on")) == ("broken\n", "on\n")
