"""Runs a node, a tool or a call of the backend in a transaction, in a thread or in an event loop."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import threading
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from langgraph.errors import ParentCommand

from .._sandbox import Sandbox
from ._lock import FairLock
from ._lost import NOTICE, UNTOLD
from ._pool import Pool
from ._task import running_task
from ._transaction import Transaction
from ._updates import Write, write_aside, write_in_update

T = TypeVar("T")

_current: contextvars.ContextVar[_Runner | None] = contextvars.ContextVar("deltabox.langgraph", default=None)

# Not the loop's own executor: that may be full of plain nodes that wait for the lock which this work would release.
_workers = ThreadPoolExecutor(32, "deltabox-langgraph")


def current() -> Sandbox:
    """The sandbox of the running `@boxes.node()`, or of a tool under `boxes.middleware()`. It never blocks."""
    runner = _current_runner()
    if runner is None:
        raise RuntimeError("current() works only inside a @boxes.node(), or a tool under boxes.middleware()")
    task = running_task()
    if task and task.id != runner.transaction.task.id:
        refusal = RuntimeError(
            f"{task.node!r} needs its own @boxes.node() or boxes.middleware() to use current(): when "
            f"{runner.transaction.task.node!r} is resumed, LangGraph would skip it, and its work would be lost. "
            "Add one, and replay the step from its graph checkpoint"
        )
        if task.saver and task.graph == runner.transaction.task.graph:  # a @task of the functional API
            raise refusal
        runner.transaction.admit_guest(task, refusal)
    runner.transaction.used = True
    return runner.transaction.box


def take_notice() -> str:
    """What the model has yet to be told about the running transaction's sandbox."""
    runner = _current_runner()
    if runner is None or not runner.transaction.box.files.exists(UNTOLD):
        return ""
    current().files.remove(UNTOLD)
    return NOTICE


async def atake_notice() -> str:
    return await in_worker(contextvars.copy_context().run, take_notice)


def run_in_transaction(
    pool: Pool, body: Callable[[], T], write: Write = write_aside, *, fork: bool = False, sent: str | None = None
) -> T:
    runner = _plan(pool, fork, sent)
    if runner is None:
        return body()
    try:
        runner.queue().result()
        runner.begin()
        try:
            with runner.as_current():
                result = body()
        except ParentCommand as jump:  # a subgraph's way to end with a result
            jump.args = (runner.publish(runner.commit(jump.args[0]), write_in_update),)
            raise
        return runner.publish(runner.commit(result), write)
    finally:
        runner.end()


async def arun_in_transaction(
    pool: Pool,
    body: Callable[[], Awaitable[T]],
    write: Write = write_aside,
    *,
    fork: bool = False,
    sent: str | None = None,
) -> T:
    runner = _plan(pool, fork, sent)
    if runner is None:
        return await body()
    try:
        await asyncio.shield(asyncio.wrap_future(runner.queue()))
        await in_worker(runner.begin)
        try:
            with runner.as_current():
                result = await body()
        except ParentCommand as jump:
            jump.args = (runner.publish(await in_worker(runner.commit, jump.args[0]), write_in_update),)
            raise
        committed: T = await in_worker(runner.commit, result)
        return runner.publish(committed, write)
    finally:
        await asyncio.shield(in_worker(runner.end))


def in_worker(function: Callable[..., T], *arguments: Any) -> Awaitable[T]:
    return asyncio.wrap_future(_workers.submit(function, *arguments))


def _current_runner() -> _Runner | None:
    found = _current.get()
    return found if found and not found.ended else None


def _plan(pool: Pool, fork: bool, sent: str | None) -> _Runner | None:
    """None if the caller's transaction serves."""
    task, around = running_task(), _current_runner()
    outer = around.transaction if around and around.transaction.pool is pool else None
    if outer and not fork and (task is None or task.id == outer.task.id):
        return None
    if task is None:
        raise RuntimeError("a thread's sandbox can be used only while its graph runs")
    if not task.has_state:
        refusal = TypeError(
            f"the state of the graph that runs {task.node!r} must derive from SandboxState, and so must its "
            "input_schema if it is the target of a Send. Give create_agent middleware=[boxes.middleware()], and "
            "create_deep_agent state_schema=DeepSandboxState too"
        )
        if fork or not outer:
            raise refusal
        outer.admit_guest(task, refusal)
        return None
    if outer and outer.task.id == task.id:
        raise RuntimeError(f'{task.node!r} calls a branch="fork" node as a function: use current().fork() there')
    return _Runner(Transaction(pool, task, outer if task.nested else None, fork=fork, sent=sent))


class _Runner:
    """Keeps a transaction's steps in order, also when a cancellation leaves one running in a worker."""

    def __init__(self, transaction: Transaction) -> None:
        self.transaction = transaction
        self.ended = False
        self._lock = threading.Lock()
        self._ticket: Future[None] = Future()
        if transaction.outer:
            self._sandbox_lock = transaction.outer.inner_lock
        else:
            self._sandbox_lock = FairLock() if transaction.fork else transaction.task.progress.turn

    def queue(self) -> Future[None]:
        self._sandbox_lock.request(self._ticket)
        return self._ticket

    def begin(self) -> None:
        with self._lock:
            if not self.ended:
                self.transaction.begin()
        if self.transaction.fork:
            self._sandbox_lock.release(self._ticket)

    @contextlib.contextmanager
    def as_current(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    def commit(self, result: T) -> T:
        with self._lock:
            return result if self.ended else self.transaction.commit(result)

    def publish(self, result: T, write: Write) -> T:
        published: T = self.transaction.publish(result, write)
        return published

    def end(self) -> None:
        with self._lock:
            self.ended = True
            try:
                self.transaction.end()
            finally:
                self._sandbox_lock.release(self._ticket)
