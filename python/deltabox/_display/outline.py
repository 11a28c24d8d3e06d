"""Lays a forest out with one row for each node, as `git log --graph` does, and folds what does not fit."""

from __future__ import annotations

import dataclasses
import datetime
from collections.abc import Sequence
from typing import Protocol

from .._results import StoreUsage

_DEEPEST_INDENT = 5


class Store(Protocol):
    def usage(self) -> StoreUsage: ...


class Checkpoint(Protocol):
    """What a drawing needs of one."""

    _handle: int

    @property
    def _store(self) -> Store: ...
    @property
    def id(self) -> str: ...
    @property
    def name(self) -> str | None: ...
    @property
    def parent(self) -> Checkpoint | None: ...
    @property
    def created(self) -> datetime.datetime: ...
    @property
    def persisted(self) -> bool: ...
    @property
    def warm(self) -> bool: ...


@dataclasses.dataclass(eq=False)
class Entry:
    """A node to draw."""

    parent: Entry | None
    label: str
    checkpoint: Checkpoint | None
    score: float | None = None
    failure: str | None = None
    remark: str = ""
    marked: bool = False
    """It is on the path that the picture is about."""
    rank: float = 0
    """The lowest are folded first."""


@dataclasses.dataclass(eq=False)
class Row:
    """One entry, or several that are folded."""

    parent: Row | None
    entries: list[Entry]
    folded: bool
    children: list[Row] = dataclasses.field(default_factory=list)
    weight: int = 1
    height: int = 0
    lane: int = 0
    index: int = 0

    @property
    def marked(self) -> bool:
        return self.entries[0].marked


def outline(entries: Sequence[Entry], most: int) -> list[Row]:
    """Gives the rows from the top down, with at most `most` that are not folded. Parents must precede children."""
    rows = _fold(entries, most)
    for row in reversed(rows):
        if row.parent:
            row.parent.weight += row.weight
            row.parent.height = max(row.parent.height, row.height + 1)
    ordered: list[Row] = []
    pending = [row for row in reversed(rows) if not row.parent]
    while pending:
        row = pending.pop()
        row.index = len(ordered)
        ordered.append(row)
        if row.children:
            trunk = max(reversed(row.children), key=lambda child: (child.marked, child.weight))
            row.children.sort(key=lambda child: (child is trunk, child.folded))
            for child in reversed(row.children):
                child.lane = row.lane if child is trunk and _goes_straight(row, child) else row.lane + 1
                pending.append(child)
    return ordered


def _goes_straight(row: Row, child: Row) -> bool:
    """A main line stays in its lane, so that depth takes no width. Short branches read better indented."""
    if child.marked or child.height > _DEEPEST_INDENT:
        return True
    on_main_line = not row.parent or row.parent.lane == row.lane
    return on_main_line and not row.marked and (child.height > 0 or len(row.children) == 1)


def _fold(entries: Sequence[Entry], most: int) -> list[Row]:
    roots = [entry for entry in entries if not entry.parent and entry.marked]
    ranked = sorted(entries, key=lambda entry: (entry.marked, entry.rank), reverse=True)
    end = [entry for entry in entries if entry.marked][-1:]
    shown = set(list(dict.fromkeys([*roots, *end, *ranked]))[:most])
    leading = set(shown)
    for entry in reversed(entries):
        if entry in leading and entry.parent:
            leading.add(entry.parent)

    rows: list[Row] = []
    row_of: dict[Entry | None, Row] = {}
    dead_ends: dict[Row | None, Row] = {}  # by the row above: its branches in which nothing is shown share one
    for entry in entries:
        above = row_of.get(entry.parent)
        row = None
        if entry not in shown:
            row = above if above and above.folded else None if entry in leading else dead_ends.get(above)
        if not row:
            row = Row(above, [], folded=entry not in shown)
            rows.append(row)
            if above:
                above.children.append(row)
            if entry not in leading:
                dead_ends[above] = row
        row.entries.append(entry)
        row_of[entry] = row
    for row in rows:
        row.folded = len(row.entries) > 1  # alone, it takes no more room in full
    return rows
