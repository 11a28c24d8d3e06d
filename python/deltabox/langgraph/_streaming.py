"""Sends a tool's output to the graph's stream as it comes."""

from __future__ import annotations

from langgraph.prebuilt import ToolRuntime
from langgraph.runtime import get_runtime

from .._results import OnOutput, Output
from ._task import running_task

# LangGraph queues a stream without bound, and a command can write gigabytes before its timeout.
MOST_STREAMED = 1_000_000


def output_streamer() -> OnOutput | None:
    """For one call. It writes to the stream modes "tools" and "custom"."""
    task = running_task()
    if task is None:
        return None
    call = task.config["metadata"].get("lc_tool_call_id")
    writer = get_runtime().stream_writer
    tool: ToolRuntime[None, dict[str, object]] = ToolRuntime(
        state={}, context=None, config=task.config, stream_writer=writer, tool_call_id=call, store=None
    )
    left = MOST_STREAMED

    def send(piece: Output) -> None:
        nonlocal left
        if left < 0:
            return
        text = piece[:left] + ("\n[the rest is not streamed]\n" if len(piece) > left else "")
        left -= len(piece)
        tool.emit_output_delta(text)
        writer({"type": "sandbox_output", "tool_call_id": call, "stream": piece.stream, "text": text})

    return send
