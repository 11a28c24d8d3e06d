"""The tools stream their output, and return plots."""

# ruff: noqa: F811

import asyncio
import base64
import io

import pytest

pytest.importorskip("langchain.agents", reason="needs deltabox[langgraph]")

from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph_kit import THREAD, ask, boxes, echoing_agent, line, mode, streamed  # noqa: F401
from PIL import Image

from deltabox.langgraph import Sandboxes, _answers, _streaming, current

PLOT = "import matplotlib.pyplot as plt\nfor size in (2, 3): plt.figure(figsize=(size, 1), dpi=50); plt.plot([1, 2])"


def sizes_in(message):
    blocks = [block for block in message.content_blocks if block["type"] == "image"]
    images = [Image.open(io.BytesIO(base64.b64decode(block["base64"]))) for block in blocks]
    assert [block["mime_type"] for block in blocks] == [image.get_format_mimetype() for image in images]
    return [image.size for image in images]


@pytest.mark.parametrize(
    "request_",
    [
        "bash: echo early; until [ -e /tmp/go ]; do sleep 0.01; done; echo late >&2",
        "python: import os, sys, time; print('early', flush=True)\n"
        "while not os.path.exists('/tmp/go'): time.sleep(0.01)\n"
        "print('late', file=sys.stderr)",
    ],
    ids=["bash", "python"],
)
def test_output_comes_while_the_tool_runs(mode, request_):
    texts, deltas = streamed(mode, echoing_agent(mode.boxes, InMemorySaver()), request_)
    assert (texts, deltas) == ({"stdout": "early\n", "stderr": "late\n"}, "early\nlate\n")


def test_a_flood_is_streamed_only_so_far(boxes):
    events = echoing_agent(boxes, None).stream(ask("bash: yes | head -c 5M"), stream_mode="custom")
    text = "".join(event["text"] for event in events)
    assert text == "y\n" * (_streaming.MOST_STREAMED // 2) + "\n[the rest is not streamed]\n"


def test_plots_come_back_as_images_and_stay_in_the_thread(mode):
    agent = echoing_agent(mode.boxes, InMemorySaver())
    mode.invoke(agent, ask(f"python: {PLOT}\nprint('drawn')"))
    message = agent.get_state(THREAD).values["messages"][-2]
    [first, second] = sizes_in(message)
    assert (message.text.startswith("drawn\n"), first[0] < second[0]) == (True, True)


def test_images_can_be_turned_off(boxes):
    show = "from PIL import Image; Image.new('RGB', (4, 4))"
    message = echoing_agent(boxes, None, images=False).invoke(ask(f"python: {show}"))["messages"][-2]
    assert message.content.endswith("[1 image(s) not shown: images are turned off]")


def encoded(size, format):
    file = io.BytesIO()
    Image.new("RGB", size).save(file, format)
    return file.getvalue()


@pytest.mark.parametrize("format", ["PNG", "JPEG"])
def test_an_image_that_a_provider_would_refuse_is_named_instead(format):
    fine = encoded((30, 20), format)
    refused = [encoded((8001, 1), format), encoded((1, 8001), format), fine[:-20], fine + bytes(4_000_000), b"junk"]
    text, *shown = _answers.Answer("", (*refused, *[fine] * 9)).content(100, with_images=True)
    assert (text["text"][:23], [base64.b64decode(block["base64"]) for block in shown]) == (
        "[6 image(s) not shown: ",
        [fine] * 8,
    )


def test_read_file_shows_an_image(mode):
    read_file = mode.boxes.tools()[2]
    call = {"type": "tool_call", "name": "read_file", "args": {"path": "a.jpg"}, "id": "1"}

    @mode.boxes.node()
    def node(state):
        current().files.write("a.jpg", encoded((30, 20), "JPEG"))
        message = asyncio.run(read_file.ainvoke(call)) if mode.is_async else read_file.invoke(call)
        assert sizes_in(message) == [(30, 20)]

    line(node=node).compile().invoke({})


def test_the_model_is_offered_only_its_own_arguments(boxes):
    offered = [convert_to_openai_tool(tool)["function"] for tool in boxes.tools()]
    assert {tool["name"]: list(tool["parameters"]["properties"]) for tool in offered} == {
        "bash": ["command"],
        "python": ["code"],
        "read_file": ["path"],
        "write_file": ["path", "content"],
    }


def test_the_tools_tell_the_model_the_workdir(store):
    bash, _, read_file, write_file = Sandboxes(workdir="/testbed", store=store).tools()
    assert all("/testbed" in tool.description for tool in (bash, read_file, write_file))
