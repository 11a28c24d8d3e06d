"""deltabox ls and deltabox tree."""

from __future__ import annotations

import contextlib
import dataclasses
import datetime
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from .. import Checkpoint, CheckpointNotFound, CheckpointSize, Store, StoreUsage
from .._display.text import printable, size
from .terminal import Progress, table


class Report(NamedTuple):
    """What a command says: as JSON, and as lines for people."""

    data: dict[str, Any]
    lines: list[str]


@dataclasses.dataclass(frozen=True)
class Entry:
    id: str
    name: str | None
    parent: str | None
    created: datetime.datetime
    size: CheckpointSize

    def as_json(self) -> dict[str, Any]:
        identity = {"id": self.id, "name": self.name, "parent": self.parent, "created": self.created.isoformat()}
        return identity | dataclasses.asdict(self.size)


def title(checkpoint: Checkpoint | Entry) -> str:
    return checkpoint.id if checkpoint.name is None else f"{checkpoint.id} {printable(checkpoint.name)}"


def ls(store: Store) -> Report:
    entries, usage = _survey(store)
    rows = [("ID", "PARENT", "CREATED", "SIZE", "OWN", "NAME")]
    for entry in entries:
        created = f"{entry.created.astimezone():%Y-%m-%d %H:%M:%S}"
        sizes = size(entry.size.bytes), size(entry.size.own_bytes)
        rows.append((entry.id, entry.parent or "-", created, *sizes, printable(entry.name or "")))
    lines = table(rows, numeric=(3, 4)) if entries else []
    return _report(store, usage, [entry.as_json() for entry in entries], lines)


def tree(store: Store) -> Report:
    entries, usage = _survey(store)
    records = []
    lines: list[str] = []
    for entry, depth, margin in _walk(entries):
        if depth == 0 and lines:
            lines.append("")
        lines.append(f"{margin}{title(entry)}  ({size(entry.size.bytes)}, {size(entry.size.own_bytes)} own)")
        records.append(entry.as_json() | {"depth": depth})
    return _report(store, usage, records, lines)


def _survey(store: Store) -> tuple[list[Entry], StoreUsage]:
    with Progress("Measuring"):
        checkpoints, usage = store.checkpoints(), store.usage()
    entries = []
    for checkpoint in checkpoints:
        # One that is not in both lists has just been removed by another program, or is damaged.
        if measured := usage.checkpoints.get(checkpoint.id):
            with contextlib.suppress(CheckpointNotFound):
                parent = checkpoint.parent
                parent_id = parent.id if parent else None
                entries.append(Entry(checkpoint.id, checkpoint.name, parent_id, checkpoint.created, measured))
    return entries, usage


def _walk(entries: list[Entry]) -> Iterator[tuple[Entry, int, str]]:
    """Depth first, with each entry's depth and margin. Chains run to thousands, so only a branching indents."""
    known = {entry.id for entry in entries}
    children = defaultdict(list)
    for entry in entries:
        children[entry.parent if entry.parent in known else None].append(entry)
    stack = [(root, 0, "", "") for root in reversed(children[None])]
    while stack:
        entry, depth, margin, below = stack.pop()
        yield entry, depth, margin
        offspring = children[entry.id]
        for child in reversed(offspring):
            if len(offspring) == 1:
                branch, trunk = "", ""
            else:
                branch, trunk = ("`- ", "   ") if child is offspring[-1] else ("|- ", "|  ")
            stack.append((child, depth + 1, below + branch, below + trunk))


def _report(store: Store, usage: StoreUsage, records: list[dict[str, Any]], lines: list[str]) -> Report:
    damaged = [{"id": record, "reason": reason} for record, reason in usage.damaged.items()]
    lines += [printable(f"{record} is damaged: {reason}") for record, reason in usage.damaged.items()]
    if damaged:
        lines.append("`deltabox rm ID` removes a damaged checkpoint.")
    count = f"{len(records)} checkpoint{'' if len(records) == 1 else 's'}"
    lines.append(f"{count}, {size(usage.bytes)} in {printable(str(store.path))}")
    return Report({"store": str(store.path), "bytes": usage.bytes, "checkpoints": records, "damaged": damaged}, lines)
