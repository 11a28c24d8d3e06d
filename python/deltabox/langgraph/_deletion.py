"""Frees a deleted thread's checkpoints, except those that its copies need.

Nothing tells us when a thread is copied, so the saver is searched for the ids. A copy then gets a hold on each that it
needs, as an empty file in the store, and the checkpoint is freed with its last holder.
"""

from __future__ import annotations

import dataclasses
import hashlib
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Set
from pathlib import Path

from langchain_core.messages import BaseMessage
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.types import Send
from pydantic import BaseModel

from .._sandbox import Checkpoint, Store
from . import _names as names
from ._saver import Saver

# Two copies that were deleted at once could each leave a hold for the other.
_deleting = threading.Lock()


class Holds:
    def __init__(self, store: Store) -> None:
        self._directory = store.path / "deltabox-langgraph"

    def add(self, id: str, thread: str) -> None:
        self._directory.mkdir(mode=0o700, exist_ok=True)
        (self._directory / f"{id}.{_digest(thread)}").touch()

    def of(self, thread: str | None) -> set[str]:
        return {file.stem for file in self._files(f"*.{_digest(thread)}")}

    def of_others(self, thread: str | None) -> set[str]:
        mine = "." + _digest(thread)
        return {file.stem for file in self._files("*") if file.suffix != mine}

    def drop_thread(self, thread: str | None) -> None:
        self._remove(self._files(f"*.{_digest(thread)}"))

    def drop_checkpoints(self, ids: Collection[str]) -> None:
        self._remove([file for file in self._files("*") if file.stem in ids])

    def _files(self, pattern: str) -> list[Path]:
        return list(self._directory.glob(pattern))

    def _remove(self, files: list[Path]) -> None:
        for file in files:
            file.unlink(missing_ok=True)


def delete(store: Store, thread: str | None, savers: list[Saver], free: Callable[[Checkpoint], None]) -> None:
    """The search comes first, so a saver that cannot be read costs no thread its sandbox."""
    with _deleting:
        holds, prefix, stored = Holds(store), names.prefix(thread), store.checkpoints()
        held = holds.of(thread)
        doomed = {found.id: found for found in stored if found.id in held or (found.name or "").startswith(prefix)}
        if thread is not None and not savers and any(found.persisted for found in doomed.values()):
            raise ValueError(f"pass the saver of thread {thread!r}: its copies there may need its checkpoints")
        for id, other in _needs(stored, doomed.keys(), thread, savers) if doomed else ():
            holds.add(id, other)
        for id in doomed.keys() - holds.of_others(thread):
            free(doomed[id])
        holds.drop_thread(thread)


def _needs(
    stored: list[Checkpoint], doomed: Set[str], thread: str | None, savers: Iterable[Saver]
) -> set[tuple[str, str]]:
    """Each doomed checkpoint that another thread needs, with that thread."""
    # A thread needs a start if it has a checkpoint that descends from it, or the step at which it was taken.
    needed_for = {found.id: {id for id in (found.id, names.start_of(found)) if id and id in doomed} for found in stored}
    needed_for |= {step: {found.id} for found in stored if found.id in doomed and (step := names.step_of(found))}

    def needs(saved: CheckpointTuple) -> set[tuple[str, str]]:
        other = str(saved.config["configurable"]["thread_id"])
        parts = [str(saved.checkpoint["id"]), saved.checkpoint["channel_values"], saved.pending_writes]
        texts = () if other == thread else _texts_in(parts)
        return {(id, other) for text in texts for id in needed_for.get(text, ())}

    return {need for saver in savers for found in saver.scan(None, needs) for need in found}


def _texts_in(value: object) -> Iterator[str]:
    """An id may be in a branch, a Send or a key of the user's own. In a message it is only talk."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping):
        yield from _texts_in(list(value.values()))
    elif isinstance(value, list | tuple | set | frozenset):
        for part in value:
            yield from _texts_in(part)
    elif isinstance(value, Send):
        yield from _texts_in(value.arg)
    elif isinstance(value, BaseModel) and not isinstance(value, BaseMessage):
        yield from _texts_in(dict(value))
    elif dataclasses.is_dataclass(value):
        yield from _texts_in([getattr(value, field.name, None) for field in dataclasses.fields(value)])


def _digest(thread: str | None) -> str:
    """A thread's id may be too long for a file's name."""
    return hashlib.sha256(names.prefix(thread).encode()).hexdigest()
