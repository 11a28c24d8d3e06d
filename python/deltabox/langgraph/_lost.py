"""Goes on with a checkpoint's files where its processes cannot, and sees that the model is told."""

from __future__ import annotations

import dataclasses
import warnings
from typing import Any

from langchain_core.messages import ToolMessage
from langgraph.types import Command

from .._errors import HostUnsupported
from .._sandbox import Checkpoint, Sandbox

# In the sandbox, the notice follows checkpoints and rollbacks until a tool call that is kept has passed it on.
UNTOLD = "/tmp/.deltabox-processes-lost"

NOTICE = (
    "[The sandbox's host has changed. Its files are intact, but all of its processes have ended: Python's variables, "
    "the shell's directory and variables, and background jobs are gone.]"
)


def go_to(box: Sandbox, checkpoint: Checkpoint) -> None:
    try:
        box.rollback(checkpoint)
    except HostUnsupported as reason:
        box.rollback(checkpoint, processes=False)
        box.files.write(UNTOLD, "")
        warnings.warn(f"a thread goes on with its files, but without its processes: {reason}", RuntimeWarning, 2)


def with_notice(notice: str, content: str | list[Any]) -> str | list[Any]:
    if not notice:
        return content
    return f"{notice}\n{content}" if isinstance(content, str) else [{"type": "text", "text": notice + "\n"}, *content]


def in_messages(notice: str, answer: Any) -> Any:
    """Puts it at the head of the tool message, wherever the answer has that."""
    if not notice:
        return answer
    if isinstance(answer, ToolMessage):
        return answer.model_copy(update={"content": with_notice(notice, answer.content)})
    if isinstance(answer, Command) and isinstance(answer.update, dict) and "messages" in answer.update:
        messages = in_messages(notice, answer.update["messages"])
        return dataclasses.replace(answer, update={**answer.update, "messages": messages})
    return [in_messages(notice, part) for part in answer] if isinstance(answer, list) else answer
