"""The backend, in create_deep_agent. A scripted model stands in for the LLM."""

# ruff: noqa: F811

import pytest

pytest.importorskip("deepagents", reason="needs deltabox[deepagents]")

from deepagents import create_deep_agent
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt
from langgraph_kit import THREAD, ScriptedModel, answers, ask, boxes, mode, streamed  # noqa: F401

from deltabox.langgraph.deepagents import DeepSandboxState, SandboxBackend
from support import output, runs


def deep_agent(boxes, script, **options):
    usual = {"middleware": [boxes.middleware()], "state_schema": DeepSandboxState, "checkpointer": InMemorySaver()}
    return create_deep_agent(ScriptedModel(script=script), backend=SandboxBackend(boxes), **usual | options)


def execute(command):
    return "execute", {"command": command}


def delegate(request):
    return "task", {"description": request, "subagent_type": "general-purpose"}


def look(boxes, state, command):
    with boxes.checkpoint(state["sandbox"]).fork()[0] as box:
        return output(box, command)


def test_files_and_processes_go_back_in_time(mode):
    write = "write_file", {"file_path": "/workspace/a", "content": "one\n"}
    edit = "edit_file", {"file_path": "/workspace/a", "old_string": "one", "new_string": "two"}
    script = {
        "make": [[write, execute("sleep 1000 >/dev/null 2>&1 & echo $! > pid")]],
        "change": [[edit], [execute("kill $(cat pid); cat a")]],
        "read": [[("read_file", {"file_path": "/workspace/a"})], [("glob", {"pattern": "a", "path": "/workspace"})]],
    }
    agent = deep_agent(mode.boxes, script, memory=["/workspace/README"])
    mode.invoke(agent, ask("make"))
    made = agent.get_state(THREAD)
    assert "hello" in made.values["memory_contents"]["/workspace/README"]
    assert "two" in answers(mode.invoke(agent, ask("change")))[-1]
    final = mode.invoke(agent, ask("read"), made.config)
    assert ("one" in answers(final)[-2], "/workspace/a" in answers(final)[-1]) == (True, True)
    with mode.boxes.checkpoint(final["sandbox"]).fork()[0] as box:
        assert runs(box, "sleep 1000")


def test_parallel_subagents_share_the_sandbox(mode):
    script = {word: [[execute(f"echo {word} >> log")]] * 2 for word in "ab"}
    script["go"] = [[execute("echo 0 >> log")], [delegate("a"), delegate("b"), execute("echo c >> log")]]
    assert look(mode.boxes, mode.invoke(deep_agent(mode.boxes, script), ask("go")), "sort log") == "0\na\na\nb\nb\nc\n"


@pytest.mark.parametrize(("decision", "listed"), [("approve", "a\nb\n"), ("reject", "a\n")])
def test_a_subagent_keeps_its_work_across_an_interrupt(mode, decision, listed):
    write = "write_file", {"file_path": "/workspace/out/b", "content": ""}
    script = {"go": [[delegate("sub")]], "sub": [[execute("mkdir out; touch out/a")], [write]]}
    agent = deep_agent(mode.boxes, script, interrupt_on={"write_file": True})
    assert "__interrupt__" in mode.invoke(agent, ask("go"))
    assert look(mode.boxes, mode.invoke(agent, Command(resume={"decisions": [{"type": decision}]})), "ls out") == listed


def test_a_large_result_that_deepagents_moves_to_a_file_is_kept(mode):
    @tool
    def flood() -> str:
        """Says a lot."""
        return "0123456789\n" * 20_000

    agent = deep_agent(mode.boxes, {"go": [[("flood", {}), execute("touch a")]]}, tools=[flood])
    assert look(mode.boxes, mode.invoke(agent, ask("go")), "cat a /large_tool_results/* | wc -l") == "20000\n"


def test_a_missing_state_schema_is_named(boxes):
    agent = deep_agent(boxes, {"go": [[delegate("sub")]], "sub": [[execute("true")]]}, state_schema=None)
    with pytest.raises(TypeError, match="state_schema=DeepSandboxState"):
        agent.invoke(ask("go"), THREAD)


def test_execute_on_one_sandbox(box):
    backend = SandboxBackend(box)
    response = backend.execute("echo 1; echo 2 >&2; echo 3; exit 4")
    assert (response.output, response.exit_code) == ("1\n2\n3\n", 4)
    assert "yntax error" in backend.execute("if then").output
    hasty = SandboxBackend(box, timeout=0.05)
    assert (hasty.execute("sleep 1000").exit_code, hasty.execute("sleep 0.1", timeout=0).exit_code) == (124, 0)
    with pytest.raises(TypeError, match="a Sandboxes or a Sandbox"):
        SandboxBackend("./repo")


def test_execute_streams_and_the_file_tools_do_not(mode):
    wait = execute("echo early; until [ -e /tmp/go ]; do sleep 0.01; done; echo late >&2")
    assert streamed(mode, deep_agent(mode.boxes, {"go": [[wait]]}), "go") == (
        {"stdout": "early\nlate\n"},
        "early\nlate\n",
    )
    agent = deep_agent(mode.boxes, {"go": [[("ls", {"path": "/workspace"})]]}, memory=["/workspace/README"])
    assert list(agent.stream(ask("go"), THREAD, stream_mode="custom")) == []


def test_work_beside_a_paused_call_is_kept_though_the_resumed_step_leaves_the_sandbox_alone(mode):
    @tool
    def question() -> str:
        """Asks the user."""
        return interrupt("may I?")

    both = [[execute("echo once >> log"), ("question", {})]]
    script = {"here": both, "delegated": [[delegate("here")]]}
    for request in script:
        middleware = [mode.boxes.middleware(exclude=["question"])]
        agent = deep_agent(mode.boxes, script, tools=[question], middleware=middleware)
        mode.invoke(agent, ask(request))
        assert look(mode.boxes, mode.invoke(agent, Command(resume="yes")), "cat log") == "once\n"
