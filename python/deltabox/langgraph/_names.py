"""A checkpoint's name says whose it is and where its thread began, so that a later program can tell.

langgraph:THREAD/start-STEP       the workspace that the thread began with, at that graph checkpoint
langgraph:THREAD/[TASK][@START]   work, of a subgraph within TASK if that is there
"""

from __future__ import annotations

from urllib.parse import quote

from .._sandbox import Checkpoint

_START = "start-"


def prefix(thread: str | None) -> str:
    return "langgraph/" if thread is None else f"langgraph:{quote(thread, safe='', errors='surrogatepass')}/"


def for_start(thread: str, step: str) -> str:
    return prefix(thread) + _START + step


def for_work(thread: str | None, task: str | None, start: str | None) -> str:
    return prefix(thread) + (task or "") + (f"@{start}" if start else "")


def start_of(checkpoint: Checkpoint) -> str | None:
    """The id of the checkpoint that its thread began with, if one was stored."""
    rest = _rest(checkpoint)
    return checkpoint.id if rest.startswith(_START) else rest.partition("@")[2] or None


def step_of(checkpoint: Checkpoint) -> str | None:
    """For a thread's start, the id of the graph checkpoint at which it was taken."""
    rest = _rest(checkpoint)
    return rest.removeprefix(_START) if rest.startswith(_START) else None


def task_of(checkpoint: Checkpoint) -> str:
    return _rest(checkpoint).partition("@")[0]


def _rest(checkpoint: Checkpoint) -> str:
    owner, _, rest = (checkpoint.name or "").partition("/")
    return rest if owner.partition(":")[0] == "langgraph" else ""
