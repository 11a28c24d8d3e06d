"""Draws a store's checkpoints."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Callable, Sequence

from .._errors import CheckpointNotFound, DeltaBoxError
from .outline import Checkpoint, Entry
from .tree import draw_tree


def draw_checkpoints(listed: Callable[[], Sequence[Checkpoint]], chosen: Checkpoint | None = None) -> dict[str, str]:
    """All of them, or the relatives of one. With nothing to draw, the bundle is empty and the repr is shown."""
    try:
        entries = _entries(listed())
    except DeltaBoxError:
        return {}
    if chosen is None:
        count = f"{len(entries)} checkpoint{'s' * (len(entries) != 1)}"
        return draw_tree(list(entries.values()), f"Store: {count}") if entries else {}
    if chosen not in entries:
        return {}
    entry = entries[chosen]
    entry.marked = True
    while entry.parent:
        entry = entry.parent
        entry.marked = True
    related = {entry: None}
    for other in entries.values():
        if other.parent in related:
            related[other] = None
    return draw_tree(list(related), f"Checkpoint {chosen.id}")


def _entries(checkpoints: Sequence[Checkpoint]) -> dict[Checkpoint, Entry]:
    """Parents come first, which the order of creation does not promise across machines."""
    parents = {}
    for checkpoint in checkpoints:
        with contextlib.suppress(CheckpointNotFound):  # another thread has just released it
            parents[checkpoint] = (checkpoint.parent, checkpoint.persisted)
    children = collections.defaultdict(list)
    for checkpoint, (parent, _) in parents.items():
        children[parent if parent in parents else None].append(checkpoint)
    entries: dict[Checkpoint, Entry] = {}
    pending = collections.deque(children[None])
    while pending:
        checkpoint = pending.popleft()
        parent, persisted = parents[checkpoint]
        entries[checkpoint] = Entry(
            parent=entries.get(parent) if parent else None,
            label=checkpoint.name or checkpoint.id,
            checkpoint=checkpoint,
            remark=f"{checkpoint.created.astimezone():%b %d %H:%M:%S}" + ", persisted" * persisted,
            rank=checkpoint.created.timestamp(),
        )
        pending += children[checkpoint]
    return entries
