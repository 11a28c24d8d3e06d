"""Runs a node, a tool or a call of the backend under a lease, in a thread or in an event loop."""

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
from ._lease import Lease
from ._pool import Pool
from ._task import Task, running_task
from ._turns import Turns, turns_of

T = TypeVar("T")

_visit: contextvars.ContextVar[_Visit | None] = contextvars.ContextVar("deltabox.langgraph", default=None)

# Not the loop's own executor: that may be full of plain nodes that wait for the turn which this work would end.
_workers = ThreadPoolExecutor(32, "deltabox-langgraph")


def current() -> Sandbox:
    """The sandbox of the running `@boxes.node()`, or of a tool under `boxes.middleware()`. It never blocks."""
    visit = _open_visit()
    if visit is None:
        raise RuntimeError("current() works only inside a @boxes.node(), or a tool under boxes.middleware()")
    task = running_task()
    if task and task.saved and task.id != visit.lease.task.id:
        raise RuntimeError(
            f"{task.node!r} needs its own @boxes.node() or boxes.middleware() to use current(): when "
            f"{visit.lease.task.node!r} is resumed, LangGraph would skip it, and its work would be lost"
        )
    visit.lease.used = True
    return visit.lease.box


def visit(pool: Pool, body: Callable[[], T], *, fork: bool = False, sent: str | None = None) -> T:
    own = _plan(pool, fork, sent)
    if own is None:
        return body()
    try:
        own.queue().result()
        own.begin()
        try:
            with own.as_current():
                result = body()
        except ParentCommand as jump:  # a subgraph's way to end with a result
            jump.args = (own.commit(jump.args[0]),)
            raise
        return own.commit(result)
    finally:
        own.end()


async def avisit(pool: Pool, body: Callable[[], Awaitable[T]], *, fork: bool = False, sent: str | None = None) -> T:
    own = _plan(pool, fork, sent)
    if own is None:
        return await body()
    try:
        await asyncio.shield(asyncio.wrap_future(own.queue()))
        await in_worker(own.begin)
        try:
            with own.as_current():
                result = await body()
        except ParentCommand as jump:
            jump.args = (await in_worker(own.commit, jump.args[0]),)
            raise
        return await in_worker(own.commit, result)
    finally:
        await asyncio.shield(in_worker(own.end))


def in_worker(function: Callable[..., T], *arguments: Any) -> Awaitable[T]:
    return asyncio.wrap_future(_workers.submit(function, *arguments))


def _open_visit() -> _Visit | None:
    found = _visit.get()
    return found if found and not found.ended else None


def _plan(pool: Pool, fork: bool, sent: str | None) -> _Visit | None:
    """None if the caller's lease serves."""
    task, around = running_task(), _open_visit()
    outer = around.lease if around and around.lease.pool is pool else None
    if outer and not fork and _serves(outer, task):
        return None
    if task is None:
        raise RuntimeError("a thread's sandbox can be used only while its graph runs")
    if not task.has_state:
        raise TypeError(
            f"the state of the graph that runs {task.node!r} must derive from SandboxState. Give create_agent "
            "middleware=[boxes.middleware()], and create_deep_agent state_schema=DeepSandboxState too"
        )
    if outer and outer.task.id == task.id:
        raise RuntimeError(f'{task.node!r} calls a branch="fork" node as a function: use current().fork() there')
    return _Visit(Lease(pool, task, outer if task.nested else None, fork=fork, sent=sent))


def _serves(lease: Lease, task: Task | None) -> bool:
    return task is None or task.id == lease.task.id or not (task.has_state or task.saved)


class _Visit:
    """Keeps a lease's steps in order, also when a cancellation leaves one running in a worker."""

    def __init__(self, lease: Lease) -> None:
        self.lease = lease
        self.ended = False
        self._lock = threading.Lock()
        self._ticket: Future[None] = Future()
        self._turns = lease.outer.turns if lease.outer else Turns() if lease.fork else turns_of(lease.task.run)

    def queue(self) -> Future[None]:
        self._turns.join(self._ticket)
        return self._ticket

    def begin(self) -> None:
        with self._lock:
            if not self.ended:
                self.lease.begin()
        if self.lease.fork:
            self._turns.leave(self._ticket)

    @contextlib.contextmanager
    def as_current(self) -> Iterator[None]:
        token = _visit.set(self)
        try:
            yield
        finally:
            _visit.reset(token)

    def commit(self, result: T) -> T:
        with self._lock:
            return result if self.ended else self.lease.commit(result)

    def end(self) -> None:
        with self._lock:
            self.ended = True
            try:
                self.lease.end()
            finally:
                self._turns.leave(self._ticket)
