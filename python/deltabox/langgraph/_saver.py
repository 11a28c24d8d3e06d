"""Reads a graph's saver. Every call here may block, so none is made in an event loop."""

from __future__ import annotations

import asyncio
import collections
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.checkpoint.memory import InMemorySaver

T = TypeVar("T")

_SCANS = 5


class Saver:
    def __init__(self, saver: BaseCheckpointSaver[Any], loop: asyncio.AbstractEventLoop | None) -> None:
        self.saver = saver
        self._loop = loop

    @property
    def durable(self) -> bool:
        """`langgraph dev` has a subclass of InMemorySaver that writes files, and so may one that has a `factory`."""
        return not (type(self.saver) is InMemorySaver and type(self.saver.storage) is collections.defaultdict)

    def get(self, thread: str, graph: str, id: str | None = None) -> CheckpointTuple | None:
        """A checkpoint of the graph with that namespace, by default its latest."""
        config: RunnableConfig = {"configurable": {"thread_id": thread, "checkpoint_ns": graph}}
        if id:
            config["configurable"]["checkpoint_id"] = id
        try:
            return self._either(lambda: self.saver.get_tuple(config), lambda: self.saver.aget_tuple(config))
        except KeyError as missing:  # how `langgraph dev` says that a copied thread has no such graph
            if missing.args != (graph,):
                raise
            return None

    def scan(self, thread: str | None, summary: Callable[[CheckpointTuple], T]) -> list[T]:
        """A summary of each checkpoint of a thread and its subgraphs, or of all threads."""
        config: RunnableConfig | None = None if thread is None else {"configurable": {"thread_id": thread}}

        def plain() -> list[T]:
            return [summary(saved) for saved in self.saver.list(config)]

        async def coroutine() -> list[T]:
            return [summary(saved) async for saved in self.saver.alist(config)]

        if isinstance(self.saver, InMemorySaver):
            for _ in range(_SCANS - 1):
                try:
                    return plain()
                except RuntimeError:  # it has no lock, and another thread has added to what it was listing
                    continue
        return self._either(plain, coroutine)

    def _either(self, plain: Callable[[], T], coroutine: Callable[[], Awaitable[T]]) -> T:
        """A saver may have only the async methods."""
        try:
            return plain()
        except NotImplementedError:
            if self._loop is None:
                raise

        async def awaited() -> T:
            return await coroutine()

        return asyncio.run_coroutine_threadsafe(awaited(), self._loop).result()
