"""Prepare once, then fork: warm checkpoints that all the threads and event loops of a process share."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import functools
import os
import threading
from collections.abc import Awaitable, Callable, Hashable, Iterator
from concurrent.futures import Future
from typing import Generic, TypeVar

from ._errors import CheckpointNotFound, CorruptCheckpoint, DeltaBoxError, SandboxClosed
from ._sandbox import Checkpoint, Sandbox

T = TypeVar("T")

Prepare = Callable[[], Awaitable[tuple[Checkpoint, T]]]
"""Gives the checkpoint, and whatever else its forks need to know. It runs in `_background`.

It must await nothing once it has the checkpoint, or a cancellation would lose that.
"""


@functools.cache
def _background(pid: int) -> asyncio.AbstractEventLoop:
    """No caller's loop will do, since it may end or stand still while those of others wait."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="deltabox-prepare", daemon=True).start()
    return loop


# A loop holds its tasks weakly. A forked child keeps its parent's too: collecting one would run its cleanup.
_tasks: set[asyncio.Task[None]] = set()


class _Attempt(Generic[T]):
    """A task that prepares a checkpoint, and then owns it until it is cancelled."""

    def __init__(self, prepare: Prepare[T]) -> None:
        self.ready: Future[tuple[Checkpoint, T]] = Future()
        self.ended: Future[None] = Future()
        # One caller's cancellation must not end what the others wait for.
        self.ready.set_running_or_notify_cancel()
        self.ended.set_running_or_notify_cancel()
        self._loop = _background(os.getpid())
        self._loop.call_soon_threadsafe(self._start, prepare, context=contextvars.Context())

    @property
    def failed(self) -> bool:
        return self.ready.done() and self.ready.exception() is not None

    def end(self) -> None:
        self._loop.call_soon_threadsafe(self._cancel)  # by then `_start` has run

    def _cancel(self) -> None:
        self._task.cancel()

    def _start(self, prepare: Prepare[T]) -> None:
        self._task = self._loop.create_task(self._own(prepare))
        _tasks.add(self._task)
        self._task.add_done_callback(_tasks.discard)
        self._task.add_done_callback(lambda _: self.ended.set_result(None))

    async def _own(self, prepare: Prepare[T]) -> None:
        try:
            checkpoint, _ = prepared = await prepare()
        except Exception as error:
            self.ready.set_exception(error)
            return
        self.ready.set_result(prepared)
        try:
            await self._loop.create_future()
        except asyncio.CancelledError:
            with contextlib.suppress(DeltaBoxError):  # it went with its store
                await checkpoint.aio.release()


class WarmCheckpoint(Generic[T]):
    """A checkpoint that is prepared, or on its way."""

    def __init__(self, prepare: Prepare[T], lock: threading.RLock) -> None:
        self._prepare, self._lock = prepare, lock
        self._attempt = _Attempt(prepare)
        self._users = 0

    async def prepared(self) -> tuple[Checkpoint, T]:
        return await asyncio.wrap_future(self._attempt.ready)

    async def checkpoint(self) -> Checkpoint:
        return (await self.prepared())[0]

    async def fork(self) -> Sandbox:
        attempt = self._attempt
        try:
            [box] = await (await self.checkpoint()).aio.fork()
        except (SandboxClosed, CheckpointNotFound):  # it went with its engine, perhaps long ago
            self._renew(attempt)
            [box] = await (await self.checkpoint()).aio.fork()
        except CorruptCheckpoint:
            self._renew(attempt)
            raise
        return box

    def _renew(self, failed: _Attempt[T]) -> None:
        with self._lock:
            if self._attempt is failed:
                failed.end()
                self._attempt = _Attempt(self._prepare)


class WarmCheckpoints(Generic[T]):
    """Each is prepared when its key is first used, and again if that failed."""

    def __init__(self) -> None:
        self._start_empty()
        os.register_at_fork(after_in_child=self._start_empty)  # those are the parent's

    def _start_empty(self) -> None:
        self._lock = threading.RLock()
        self._by_key: dict[Hashable, WarmCheckpoint[T]] = {}  # the least recently used comes first
        self._ending: set[Future[None]] = set()

    @contextlib.contextmanager
    def using(self, key: Hashable, prepare: Prepare[T], most: int) -> Iterator[WarmCheckpoint[T]]:
        """Beyond `most`, those that nothing uses are released. A preparation stops once nothing waits for it."""
        with self._lock:
            warm = self._by_key.pop(key) if key in self._by_key else WarmCheckpoint(prepare, self._lock)
            self._by_key[key] = warm
            warm._users += 1
            if warm._attempt.failed:
                warm._renew(warm._attempt)
            self._trim(most)
        try:
            yield warm
        finally:
            with self._lock:
                warm._users -= 1
                usable = warm._attempt.ready.done() and not warm._attempt.failed
                if not warm._users and not usable and self._by_key.get(key) is warm:
                    self._drop(key)
                self._trim(most)

    async def settle(self) -> None:
        """Waits until what was released or stopped is gone."""
        for ended in self._ending.copy():
            await asyncio.wrap_future(ended)

    def _trim(self, most: int) -> None:
        if (surplus := len(self._by_key) - most) > 0:
            for key in [key for key, warm in self._by_key.items() if not warm._users][:surplus]:
                self._drop(key)

    def _drop(self, key: Hashable) -> None:
        attempt = self._by_key.pop(key)._attempt
        self._ending.add(attempt.ended)
        attempt.ended.add_done_callback(self._ending.discard)
        attempt.end()
