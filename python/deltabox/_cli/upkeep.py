"""deltabox rm, gc, export and import."""

from __future__ import annotations

import os
from collections.abc import Sequence

from .. import Checkpoint, CheckpointNotFound, CorruptCheckpoint, Store
from .._display.text import printable, size
from .listing import Report, title
from .terminal import Progress


def rm(store: Store, keys: Sequence[str]) -> Report:
    """Removes nothing unless each key names exactly one checkpoint."""
    with Progress("Removing"):
        checkpoints, damaged = store.checkpoints(), store.usage().damaged
        broken = list(dict.fromkeys(key for key in keys if key in damaged))
        sound = list(dict.fromkeys(_only_match(checkpoints, key) for key in keys if key not in damaged))
        for record in broken:
            store.remove_damaged(record)
        for checkpoint in sound:
            checkpoint.release()
        lines = [f"Removed {what}" for what in (*map(printable, broken), *map(title, sound))]
        try:
            store.gc()  # this program ends before the background would get to it
        except CorruptCheckpoint as error:
            lines.append(f"Nothing was freed: {printable(str(error))}")
    return Report({"removed": [*broken, *(checkpoint.id for checkpoint in sound)]}, lines)


def _only_match(checkpoints: list[Checkpoint], key: str) -> Checkpoint:
    matches = [one for one in checkpoints if one.id == key] or [one for one in checkpoints if one.name == key]
    if not matches:
        raise CheckpointNotFound(f"no checkpoint has the id or name {key!r}")
    if len(matches) > 1:
        ids = " ".join(match.id for match in matches)
        raise ValueError(f"{len(matches)} checkpoints have the name {key!r}. Give their ids: {ids}")
    return matches[0]


def gc(store: Store, *, build_cache: bool) -> Report:
    with Progress("Collecting"):
        freed = store.gc() + (store.clear_build_cache() if build_cache else 0)
        left = store.usage().bytes
    return Report({"freed_bytes": freed, "bytes": left}, [f"Freed {size(freed)}; {size(left)} is left"])


def export(store: Store, key: str, path: str) -> Report:
    checkpoint = store.get(key)
    with Progress("Exporting") as progress:
        checkpoint.save(path, on_progress=progress.update)
    written = os.path.getsize(path)
    return Report(
        {"id": checkpoint.id, "name": checkpoint.name, "file": os.path.abspath(path), "bytes": written},
        [f"Exported {title(checkpoint)} to {printable(path)} ({size(written)})"],
    )


def import_(store: Store, path: str) -> Report:
    with Progress("Importing") as progress:
        checkpoint = store.load(path, on_progress=progress.update)
        checkpoint.persist()
    return Report({"id": checkpoint.id, "name": checkpoint.name}, [f"Imported {title(checkpoint)}"])
