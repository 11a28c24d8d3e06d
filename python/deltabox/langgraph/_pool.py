"""Makes, keeps and frees the sandboxes and checkpoints of threads. Every call here may block."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Hashable, Iterator
from typing import Any
from urllib.parse import quote

from .._errors import CheckpointNotFound, SandboxClosed
from .._sandbox import Checkpoint, Sandbox, Store, as_store
from ._idle import IdleSandboxes
from ._state import NEW, START
from ._task import Task


class Pool:
    def __init__(self, options: dict[str, Any], persist: bool | None, idle: IdleSandboxes) -> None:
        self._options = options
        self._persist = persist
        self._idle = idle
        self._lock = threading.RLock()
        self._store: Store | None = None
        self._origins: dict[Any, Checkpoint] = {}
        self._temporary: set[Checkpoint] = set()
        self._closed = False

    @property
    def store(self) -> Store:
        if self._store is None:
            self._store = as_store(self._options.get("store"))
        return self._store

    def find(self, id: str) -> Checkpoint:
        self._require_open()
        if id in (NEW, START):
            return self._origin(self._options.get("workspace"))
        try:
            return self.store.get(id)
        except CheckpointNotFound:
            raise CheckpointNotFound(
                f"the graph's state names the sandbox checkpoint {id!r}, which is not in the store at "
                f"{self.store.path}. Its thread was deleted, it is in another store, or it was not persisted "
                "and its Sandboxes has ended"
            ) from None

    def newest_within(self, task: Task) -> Checkpoint | None:
        """The last checkpoint that a subgraph of the task made."""
        try:
            return self.store.get(_prefix(task.thread) + task.id)
        except CheckpointNotFound:
            return None

    def take(self, task: Task, checkpoint: Checkpoint) -> Sandbox:
        """The thread's sandbox, in that state. One that is there already runs on, with its connections."""
        idle = self._idle.take(_key(task, checkpoint))
        if idle is None:
            return self._restore(checkpoint)
        if idle.checkpoint != checkpoint.id:
            with _closed_on_failure(idle.box):
                idle.box.rollback(checkpoint)
        return idle.box

    def give_back(self, task: Task, box: Sandbox, checkpoint: Checkpoint) -> None:
        self._idle.add(_key(task, checkpoint), box, checkpoint.id)
        if self._closed:
            self._idle.close_all()

    def fork(self, checkpoint: Checkpoint) -> Sandbox:
        with self._restore(checkpoint) as box:
            return box.fork()[0]  # a rollback alone would give every branch the same random numbers

    def save(self, task: Task, box: Sandbox, within: Task | None) -> Checkpoint:
        self._require_open()
        checkpoint = box.checkpoint(_prefix(task.thread) + (within.id if within else ""))
        if task.outlives_program if self._persist is None else self._persist:
            try:
                checkpoint.persist()
            except BaseException:
                release(checkpoint)
                raise
        else:
            self._temporary.add(checkpoint)
        return checkpoint

    def delete_thread(self, thread: str | None) -> None:
        self._idle.close(thread)
        for checkpoint in self.store.checkpoints():
            if (checkpoint.name or "").startswith(_prefix(thread)):
                self._idle.close(checkpoint)
                release(checkpoint)
                self._temporary.discard(checkpoint)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._idle.close_all()
            while self._temporary:
                checkpoint = self._temporary.pop()
                with contextlib.suppress(CheckpointNotFound, SandboxClosed):
                    if not checkpoint.persisted:  # by the user, who wants to keep it
                        checkpoint.release()

    def _restore(self, checkpoint: Checkpoint) -> Sandbox:
        # A fork of the checkpoint itself would have the limits that it was taken with, and from disk no network.
        [box] = self._origin(None).fork()
        with _closed_on_failure(box):
            box.rollback(checkpoint)
        return box

    def _origin(self, workspace: Any) -> Checkpoint:
        if workspace not in self._origins:
            with self._lock:
                self._require_open()
                if workspace not in self._origins:
                    with Sandbox(**{**self._options, "workspace": workspace, "store": self.store}) as box:
                        self._origins[workspace] = box.checkpoint()
                    self._temporary.add(self._origins[workspace])
        return self._origins[workspace]

    def _require_open(self) -> None:
        if self._closed:
            raise SandboxClosed("this Sandboxes has been closed")


def release(checkpoint: Checkpoint) -> None:
    with contextlib.suppress(CheckpointNotFound, SandboxClosed):
        checkpoint.release()


def _prefix(thread: str | None) -> str:
    """A checkpoint's name says whose it is, so that a later program can delete the thread."""
    return "langgraph/" if thread is None else f"langgraph:{quote(thread, safe='', errors='surrogatepass')}/"


def _key(task: Task, checkpoint: Checkpoint) -> Hashable:
    """A run with no thread knows its sandbox by where it stands."""
    return checkpoint if task.thread is None else task.thread


@contextlib.contextmanager
def _closed_on_failure(box: Sandbox) -> Iterator[None]:
    try:
        yield
    except BaseException:
        box.close()
        raise
