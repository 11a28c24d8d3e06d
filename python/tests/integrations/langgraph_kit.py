"""What the tests of deltabox.langgraph share. A scripted model stands in for the LLM."""

import asyncio
import collections
import itertools
import os
import sys
from pathlib import Path

import pytest
from langchain.agents import create_agent
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langsmith import configure

from deltabox._raw.call import Call
from deltabox.langgraph import Sandboxes, SandboxState, current
from support import value

# Whatever the developer's environment says, nothing is sent to LangSmith, from here or from a child program.
for prefix, suffix in itertools.product(("LANGSMITH", "LANGCHAIN"), ("TRACING", "TRACING_V2")):
    os.environ[f"{prefix}_{suffix}"] = "false"
configure(enabled=False)

THREAD = {"configurable": {"thread_id": "one"}}
DURABILITIES = ["sync", "async", "exit"]


def thread(name):
    return {"configurable": {"thread_id": name}}


class State(SandboxState):
    note: str


class Chat(MessagesState, SandboxState):
    pass


@pytest.fixture(scope="module")
def boxes(shared_store, tmp_path_factory):
    """Tests share it and their thread's id: each has its own saver, and so starts from the workspace."""
    workspace = tmp_path_factory.mktemp("repo")
    (workspace / "README").write_text("hello\n")
    with Sandboxes(workspace, store=shared_store, engine="fork") as made:
        yield made


@pytest.fixture(params=["blocking", "asyncio"])
def mode(request, boxes, monkeypatch):
    """Runs a test both ways, and fails it if the event loop's thread ever waits for the engine."""
    blocked, wait = [], Call.wait

    def watched(call):
        # A finalizer only closes again what has been closed.
        if asyncio._get_running_loop() and sys._getframe(2).f_code.co_name != "free_quietly":
            blocked.append(sys._getframe(1).f_code.co_name)
        return wait(call)

    monkeypatch.setattr(Call, "wait", watched)
    yield Mode(boxes, request.param == "asyncio")
    assert blocked == []


class Mode:
    def __init__(self, boxes, is_async):
        self.boxes, self.is_async = boxes, is_async

    def invoke(self, graph, given, config=THREAD, **options):
        if self.is_async:
            return asyncio.run(graph.ainvoke(given, config, **options))
        return graph.invoke(given, config, **options)

    def marker(self, word, then=lambda state: None, **options):
        """A node that leaves a word in a file and in a live process, and returns what `then` does."""

        def plain(state):
            mark(word)
            return then(state)

        async def coroutine(state):
            assert (await current().aio.run_code(marking(word))).ok
            return then(state)

        return self.boxes.node(**options)(coroutine if self.is_async else plain)

    def caller(self, subgraph, before=None, then=lambda result: None, given=dict, **options):
        """A node that calls a subgraph, perhaps after leaving a word."""

        def plain(state):
            if before:
                mark(before)
            return then(subgraph.invoke(given(state)))

        async def coroutine(state):
            if before:
                assert (await current().aio.run_code(marking(before))).ok
            return then(await subgraph.ainvoke(given(state)))

        return self.boxes.node(**options)(coroutine if self.is_async else plain)

    def words(self, state):
        return words(self.boxes, state)


def marking(word):
    return f"words = [*globals().get('words', []), {word!r}]\nwith open('words', 'a') as f: print({word!r}, file=f)"


def mark(word):
    value(current(), marking(word))


def words_in(box):
    """The words left so far, on which the file and the process must agree."""
    in_memory = value(box, "globals().get('words', [])")
    assert box.files.exists("README")
    assert in_memory == (box.files.read("words").split() if box.files.exists("words") else [])
    return " ".join(in_memory)


def words(boxes, state):
    with boxes.checkpoint(state["sandbox"]).fork()[0] as box:
        return words_in(box)


def line(schema=State, **nodes):
    """A builder whose nodes run one after another."""
    builder = StateGraph(schema).add_sequence(list(nodes.items()))
    return builder.add_edge(START, next(iter(nodes)))


def side_by_side(**nodes):
    builder = StateGraph(State)
    for name, node in nodes.items():
        builder.add_node(name, node).add_edge(START, name)
    return builder


def saved(builder, **options):
    return builder.compile(InMemorySaver(), **options)


def before(graph, node, config=THREAD):
    """The latest snapshot at which that node was next."""
    return next(snapshot for snapshot in graph.get_state_history(config) if node in snapshot.next)


def failing(times):
    attempts = itertools.count()

    def fail(state):
        if next(attempts) < times:
            raise ConnectionError("try again")

    return fail


class ScriptedModel(BaseChatModel):
    """The script maps a request to its turns. A turn is a list of (tool, arguments), and after the last it stops."""

    script: dict

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        asked = max(index for index, message in enumerate(messages) if isinstance(message, HumanMessage))
        turns = self.script[messages[asked].text][sum(isinstance(said, AIMessage) for said in messages[asked:]) :]
        calls = [
            {"name": name, "args": arguments, "id": f"call-{len(messages)}-{index}"}
            for index, (name, arguments) in enumerate(turns[0] if turns else [])
        ]
        return ChatResult(generations=[ChatGeneration(message=AIMessage("" if calls else "done", tool_calls=calls))])


def ask(text):
    return {"messages": [HumanMessage(text)]}


def answers(state):
    return [message.text for message in state["messages"] if message.type == "tool"]


class EchoingModel(ScriptedModel):
    """Turns the request "bash: COMMAND" or "python: CODE" into that call."""

    script: None = None

    def _generate(self, messages, *more, **options):
        request = next(message.text for message in reversed(messages) if isinstance(message, HumanMessage))
        tool, text = request.split(": ", 1)
        scripted = ScriptedModel(script={request: [[(tool, {"code" if tool == "python" else "command": text})]]})
        return scripted._generate(messages)


def echoing_agent(boxes, saver, **options):
    return create_agent(EchoingModel(), boxes.tools(**options), middleware=[boxes.middleware()], checkpointer=saver)


def say(agent, request, config=THREAD, **options):
    return answers(agent.invoke(ask(request), config, **options))[-1]


def with_kit(source):
    """A program that can import the tests' modules."""
    here = Path(__file__).parent
    return f"import sys; sys.path += {[str(here), str(here.parent)]}; {source}"


def streamed(mode, agent, request):
    """The text of each stream in "custom", and the deltas in "tools". The first piece makes /tmp/go in the sandbox."""
    texts, deltas, held, calls = collections.defaultdict(str), [], [], set()

    class Holder(BaseCallbackHandler):
        run_inline = True

        def on_tool_start(self, *given, **options):
            held.append(current())

    def see(kind, event):
        if kind == "custom":
            if not texts:
                held[-1].files.write("/tmp/go", "")
            texts[event["stream"]] += event["text"]
        elif event["event"] == "tool-output-delta":
            deltas.append(event["delta"])
        calls.add(event["tool_call_id"])

    async def watch():
        async for part in agent.astream(ask(request), config, stream_mode=["custom", "tools"]):
            await asyncio.to_thread(see, *part)

    config = {**THREAD, "callbacks": [Holder()]}
    if mode.is_async:
        asyncio.run(watch())
    else:
        for part in agent.stream(ask(request), config, stream_mode=["custom", "tools"]):
            see(*part)
    assert [call[:5] for call in calls] == ["call-"]
    return dict(texts), "".join(deltas)
