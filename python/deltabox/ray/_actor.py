"""What runs on each node. The engine dies with its process, so a killed actor leaves no sandbox behind."""

from __future__ import annotations

import collections
import threading
from collections.abc import Callable
from typing import Any

from .._convert import LIMITS
from .._errors import CheckpointNotFound, SandboxClosed
from .._raw import api
from .._sandbox import Checkpoint, Sandbox, Store
from ._archive import SharedArchive, unpack


class SandboxActor:
    def __init__(self, store: str | None) -> None:
        self._store_path = store
        self._warm: dict[str, Checkpoint] = {}  # by the archive's key
        self._lock = threading.Lock()
        # By checkpoint id: loading one twice gives the same handle, which two archives then have in common.
        self._checkpoint_locks: dict[str, threading.Lock] = collections.defaultdict(threading.Lock)

    def run(
        self, archive: SharedArchive, work: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        checkpoint = self._checkpoint(archive)
        try:
            [box] = checkpoint.fork()
        except (SandboxClosed, CheckpointNotFound):  # the engine has died, and the actor has not
            [box] = self._checkpoint(archive, lost=checkpoint).fork()
        with box:
            return work(box, *args, **kwargs)

    def forget(self, key: str, checkpoint_id: str) -> None:
        with self._lock_of(checkpoint_id):
            if checkpoint := self._warm.pop(key, None):
                self._drop(checkpoint)

    def _checkpoint(self, archive: SharedArchive, lost: Checkpoint | None = None) -> Checkpoint:
        with self._lock_of(archive.checkpoint_id):
            if self._warm.get(archive.key) in (None, lost):
                self._warm[archive.key] = self._load(archive)
            return self._warm[archive.key]

    def _load(self, archive: SharedArchive) -> Checkpoint:
        store = Store(self._store_path)
        loaded = unpack(archive, store)
        if not archive.network and not archive.mounts:
            return loaded
        # A sandbox keeps its own rules, mounts and limits through a rollback, and its checkpoints' forks have them.
        try:
            with loaded.fork(processes=False)[0] as fork:
                limits: dict[str, Any] = {
                    name: api.limit(fork._handle, which) or None
                    for which, name in {**LIMITS, api.LIMIT_CPUS: "cpus"}.items()
                }
            with Sandbox(store=store, network=archive.network, mounts=archive.mounts, **limits) as box:
                box.rollback(loaded)
                return box.checkpoint()
        finally:
            self._drop(loaded)

    def _drop(self, checkpoint: Checkpoint) -> None:
        # Not release(): the node's store may be the driver's, where that would take a persisted one off the disk.
        if checkpoint not in list(self._warm.values()):
            api.release(checkpoint._handle)

    def _lock_of(self, checkpoint_id: str) -> threading.Lock:
        with self._lock:
            return self._checkpoint_locks[checkpoint_id]
