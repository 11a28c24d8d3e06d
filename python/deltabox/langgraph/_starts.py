"""Finds the workspace that a thread began with, which is what NEW and START mean in it.

A thread is recognised by its history in the saver. Its id would not do: a copy has another, and an id can be reused.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import NamedTuple

from langgraph.checkpoint.base import CheckpointTuple
from langgraph.checkpoint.serde.types import ERROR, INTERRUPT

from .._errors import CheckpointNotFound
from .._sandbox import Checkpoint, Store
from . import _names as names
from ._saver import Saver
from ._state import BRANCHES, KEY, NEW, START, ids_in


class _Step(NamedTuple):
    id: str
    ids: list[str]
    """The sandbox checkpoints in its state and its writes."""
    moved: bool
    """The thread's own sandbox was no longer at its start."""
    stopped: bool
    """A task paused or failed, and so may have seen the sandbox and left no id."""


class History:
    def __init__(self, saver: Saver, thread: str) -> None:
        self._thread = thread
        self._steps: list[_Step] = []
        with contextlib.suppress(NotImplementedError):  # a saver that lists nothing has no time travel either
            self._steps = sorted(saver.scan(thread, _summary))  # graph checkpoints' ids sort by age

    @property
    def has_work(self) -> bool:
        return any(step.ids for step in self._steps)

    def stored_start(self, store: Store) -> Checkpoint | None:
        for step in self._steps:
            if start := lookup(store, names.for_start(self._thread, step.id)):
                return start
            for id in step.ids:
                if (work := lookup(store, id)) and (start_id := names.start_of(work)):
                    return lookup(store, start_id)
            if step.moved:
                return None
        # A copy has the original's steps, but the start is under the original's name.
        stopped = any(step.stopped for step in self._steps)
        steps = {step.id for step in self._steps}
        return (
            next((found for found in store.checkpoints() if names.step_of(found) in steps), None) if stopped else None
        )

    def require_unchanged(self, find: Callable[[str], Checkpoint]) -> None:
        """A thread that has no stored start can go back to it only while the workspace is still the same."""
        if first := next((step.ids[0] for step in self._steps if step.moved), None):
            work = find(first)
            if work.diff().patch() != work.diff(find(START)).patch():
                raise CheckpointNotFound(
                    f"the workspace that thread {self._thread!r} began with was not stored, and has changed since. Go "
                    f"back to a later step, or write boxes.checkpoint({START!r}).id to {KEY!r} to begin with today's"
                )


def lookup(store: Store, id_or_name: str) -> Checkpoint | None:
    try:
        return store.get(id_or_name)
    except CheckpointNotFound:
        return None


def _summary(saved: CheckpointTuple) -> _Step:
    values = saved.checkpoint["channel_values"]
    writes = [(key, values.get(key)) for key in (KEY, BRANCHES)] + [write[1:] for write in saved.pending_writes or ()]
    moved = not saved.config["configurable"].get("checkpoint_ns") and values.get(KEY, NEW) not in (NEW, START)
    stopped = any(key in (ERROR, INTERRUPT) for key, _ in writes)
    ids = [id for key, value in writes for id in ids_in(key, value)]
    return _Step(str(saved.checkpoint["id"]), ids, moved, stopped)
