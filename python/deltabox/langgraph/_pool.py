"""Makes, keeps and frees the sandboxes and checkpoints of threads. Every call here may block."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import os
import threading
import weakref
from collections.abc import Hashable, Iterator
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver

from .._errors import CheckpointNotFound, SandboxClosed
from .._sandbox import Checkpoint, Sandbox, Store, as_store
from . import _names as names
from ._deletion import Holds, delete
from ._idle import IdleSandboxes
from ._lost import go_to
from ._saver import Saver
from ._starts import History, lookup
from ._state import KEY, NEW, START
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
        self._unused: dict[str, tuple[str, str]] = {}
        """For each thread that has done no work since its start: a graph checkpoint of its, and that start."""
        self._savers: weakref.WeakValueDictionary[int, BaseCheckpointSaver[Any]] = weakref.WeakValueDictionary()
        self._last_saver: Saver | None = None  # a server may wrap its saver anew for each run
        self._closed = False

    @property
    def store(self) -> Store:
        if self._store is None:
            self._store = as_store(self._options.get("store"))
        return self._store

    @property
    def workdir(self) -> str:
        """As the tools name it to the model."""
        if workdir := self._options.get("workdir"):
            return os.fsdecode(workdir)
        on_image_alone = self._options.get("image") and not self._options.get("workspace")
        return "the working directory" if on_image_alone else "/workspace"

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
                "and its Sandboxes or the store's helper has ended"
            ) from None

    def note_saver(self, task: Task) -> None:
        if saver := task.saver:
            self._savers[id(saver.saver)] = saver.saver
            self._last_saver = saver

    def start_for(self, task: Task, id: str) -> Checkpoint:
        """What NEW or START means in the task's thread. The first call stores today's workspace as that."""
        saver, thread = task.saver, task.thread
        if saver is None or thread is None or not self._persists(task):
            return self.find(START)
        self._require_open()
        with task.progress.lookup:
            step, known = self._unused.get(thread, ("", ""))
            if step and saver.get(thread, "", step) and (start := lookup(self.store, known)):
                return start
            history, name = History(saver, thread), names.for_start(thread, task.root_step)
            start = history.stored_start(self.store) or lookup(self.store, name)
            if start is None and history.has_work:
                if id == NEW or task.nested:  # otherwise the user has asked to begin again
                    history.require_unchanged(self.find)
                return self.find(START)
            if start is None:
                with self.find(START).fork()[0] as box:
                    start = _persisted(box.checkpoint(name))
            self._unused[thread] = task.root_step, start.id
            return start

    def start_in(self, saver: Saver, thread: str) -> Checkpoint:
        self._require_open()
        history = History(saver, thread)
        if start := history.stored_start(self.store):
            return start
        history.require_unchanged(self.find)
        return self.find(START)

    def newest_within(self, task: Task, start: str | None) -> Checkpoint | None:
        """The last checkpoint that a subgraph of the task made."""
        if own := lookup(self.store, names.for_work(task.thread, task.id, start)):
            return own
        # In a copy of a paused thread it is the original's, and only the subgraphs' own states lead to it.
        saver, newest = task.saver, None
        assert saver and task.thread is not None
        for call in itertools.count():
            saved = saver.get(task.thread, f"{task.namespace}|{call}" if call else task.namespace)
            if saved is None:
                break
            found = lookup(self.store, saved.checkpoint["channel_values"].get(KEY, NEW))
            newest = found if found and names.task_of(found) == task.id else newest
        return newest

    def take(self, task: Task, checkpoint: Checkpoint) -> Sandbox:
        """The thread's sandbox, in that state. One that is there already runs on, with its connections."""
        idle = self._idle.take(_key(task, checkpoint))
        if idle is None:
            return self._restore(checkpoint)
        with _closed_on_failure(idle.box):
            if idle.checkpoint != checkpoint.id or not _is_running(idle.box):
                go_to(idle.box, checkpoint)
        return idle.box

    def give_back(self, task: Task, box: Sandbox, checkpoint: Checkpoint) -> None:
        self._idle.add(_key(task, checkpoint), box, checkpoint.id)
        if self._closed:
            self._idle.close_all()

    def fork(self, checkpoint: Checkpoint) -> Sandbox:
        with self._restore(checkpoint) as box:
            return box.fork()[0]  # a rollback alone would give every branch the same random numbers

    def save(self, task: Task, box: Sandbox, within: Task | None, start: str | None) -> Checkpoint:
        self._require_open()
        self._unused.pop(task.thread or "", None)
        checkpoint = box.checkpoint(names.for_work(task.thread, within.id if within else None, start))
        if self._persists(task):
            return _persisted(checkpoint)
        self._temporary.add(checkpoint)
        return checkpoint

    def delete_thread(
        self, thread: str | None, saver: BaseCheckpointSaver[Any] | None, loop: asyncio.AbstractEventLoop | None
    ) -> None:
        self._idle.close(thread)
        self._unused.pop(thread or "", None)
        savers = [used() for used in self._savers.valuerefs()] if saver is None else [saver]
        delete(self.store, thread, [Saver(each, loop) for each in savers if each is not None], self._free)

    def drop_lost(self) -> None:
        """The helper's death takes what was only in memory. A new sandbox's state can be made again."""
        with self._lock:
            lost = self._temporary.copy().difference(self.store.checkpoints())
            self._origins = {workspace: origin for workspace, origin in self._origins.items() if origin not in lost}
            for checkpoint in lost:
                self._free(checkpoint)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._idle.close_all()
            ended = set()
            while self._temporary:
                checkpoint = self._temporary.pop()
                with contextlib.suppress(CheckpointNotFound, SandboxClosed):
                    if checkpoint.persisted:  # by the user, who wants to keep it
                        continue
                    checkpoint.release()
                ended.add(checkpoint.id)
            if ended:
                Holds(self.store).drop_checkpoints(ended)

    def _free(self, checkpoint: Checkpoint) -> None:
        self._idle.close(checkpoint)
        release(checkpoint)
        self._temporary.discard(checkpoint)

    def _persists(self, task: Task) -> bool:
        return bool(task.saver and task.saver.durable) if self._persist is None else self._persist

    def _restore(self, checkpoint: Checkpoint) -> Sandbox:
        # A fork of the checkpoint itself would have the limits that it was taken with, and from disk no network.
        [box] = self._origin(None).fork()
        with _closed_on_failure(box):
            go_to(box, checkpoint)
        return box

    def _origin(self, workspace: Any) -> Checkpoint:
        if origin := self._origins.get(workspace):
            return origin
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


def _persisted(checkpoint: Checkpoint) -> Checkpoint:
    try:
        checkpoint.persist()
    except BaseException:
        release(checkpoint)
        raise
    return checkpoint


def _is_running(box: Sandbox) -> bool:
    """It has ended if the helper has."""
    try:
        box.files.exists("/")
    except SandboxClosed:
        return False
    return True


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
