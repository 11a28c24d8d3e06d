"""The searches that are persisted in a store: a file for each, and the checkpoints that were put on disk for them."""

from __future__ import annotations

import contextlib
import dataclasses
import fcntl
import hashlib
import json
import os
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from .. import _arguments as arguments
from .._errors import CheckpointNotFound, CorruptCheckpoint, HostUnsupported
from .._sandbox import Checkpoint, Store

_FORMAT = 1


@dataclasses.dataclass
class _Record:
    """The names of its fields are stored."""

    name: str
    tree: Any = None
    needs: list[str] = dataclasses.field(default_factory=list)  # the ids of the tree's checkpoints
    owns: list[str] = dataclasses.field(default_factory=list)  # those that are on disk only for searches' sake
    format: int = _FORMAT


def put(store: Store, name: str, tree: Any, checkpoints: Collection[Checkpoint], users: Collection[str]) -> None:
    """`users` has the ids of those that must never be released. At any moment, the old tree or the new one is whole."""
    with _locked(store, name) as path:
        record, others = _read(path) if path.exists() else _Record(name), _others(path)
        owned = {id for each in (record, *others) for id in each.owns}
        claims = {each.id for each in checkpoints if each.id in owned or not each.persisted}
        record.owns = sorted(claims.union(record.owns).difference(users))
        _write(path, record)  # first, so that a failure leaves nothing on disk that `remove` would not find
        for checkpoint in checkpoints:
            checkpoint.persist()
        record.tree, record.needs = tree, [checkpoint.id for checkpoint in checkpoints]
        _write(path, record)
        _release_unneeded(store, record, others)
        _write(path, record)


@contextlib.contextmanager
def get(store: Store, name: str) -> Iterator[Any]:
    """No other program replaces the tree during the block."""
    with _locked(store, name) as path:
        if not path.exists() or (tree := _read(path).tree) is None:
            raise _not_found(store, name)
        yield tree


def remove(store: Store, name: str) -> None:
    with _locked(store, name) as path:
        if not path.exists():
            raise _not_found(store, name)
        with contextlib.suppress(CorruptCheckpoint):  # its checkpoints are then left for `deltabox rm`
            record = _Record(name, owns=_read(path).owns)
            _write(path, record)
            _release_unneeded(store, record, _others(path))
        path.unlink()


def _release_unneeded(store: Store, record: _Record, others: list[_Record]) -> None:
    """Another search that needs one of them has taken a share in it, and will release it in its turn."""
    for id in set(record.owns).difference(record.needs, *(other.needs for other in others)):
        with contextlib.suppress(CheckpointNotFound):
            if (checkpoint := store.get(id)).persisted:
                checkpoint.release()
    record.owns = sorted(set(record.owns).intersection(record.needs))


@contextlib.contextmanager
def _locked(store: Store, name: str) -> Iterator[Path]:
    directory = store.path / "deltabox-searches"
    path = directory / f"{hashlib.sha256(arguments.nonempty('name', name)).hexdigest()}.json"
    directory.mkdir(mode=0o700, exist_ok=True)
    with open(directory / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield path


def _others(path: Path) -> list[_Record]:
    found = []
    for other in set(path.parent.glob("*.json")) - {path}:
        with contextlib.suppress(CorruptCheckpoint):
            found.append(_read(other))
    return found


def _read(path: Path) -> _Record:
    try:
        fields = json.loads(path.read_bytes())
        if fields["format"] > _FORMAT:
            raise HostUnsupported(f"a later version of DeltaBox persisted the search in {path}")
        return _Record(**fields)
    except (ValueError, LookupError, TypeError) as error:
        raise CorruptCheckpoint(f"the search in {path} is damaged, and search.remove() removes it: {error}") from None


def _write(path: Path, record: _Record) -> None:
    with open(unfinished := path.with_name("unfinished"), "w") as file:
        json.dump(vars(record), file)
        file.flush()
        os.fsync(file.fileno())
    unfinished.replace(path)
    directory = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(directory)
    finally:
        os.close(directory)


def _not_found(store: Store, name: str) -> CheckpointNotFound:
    return CheckpointNotFound(f"no search has been persisted as {name!r} in {store.path}")
