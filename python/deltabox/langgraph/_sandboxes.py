"""The object that a user holds."""

from __future__ import annotations

import asyncio
import functools
import inspect
import os
from collections.abc import Callable, Collection
from typing import Any, Literal, TypeVar, cast

from langchain.agents.middleware import AgentMiddleware
from langchain_core.tools import BaseTool
from langgraph.checkpoint.base import BaseCheckpointSaver

from .. import _arguments as arguments
from .._sandbox import Checkpoint, Sandbox
from ._idle import IdleSandboxes
from ._inputs import annotations_with_sandbox
from ._middleware import SandboxMiddleware
from ._pool import Pool
from ._run import arun_in_transaction, in_worker, run_in_transaction
from ._saver import Saver
from ._state import NEW, START
from ._tools import ready_tools, seconds
from ._updates import named_id, write_in_update

Node = TypeVar("Node", bound=Callable[..., Any])


class Sandboxes:
    """A sandbox for each LangGraph thread, made with the arguments of `Sandbox`. Making one does not block.

    `persist` says whether checkpoints outlive the program. By default they do unless the graph's saver is a plain
    InMemorySaver. Between nodes a sandbox runs on for `idle_timeout` seconds, and at most `max_idle` do. After that
    it is closed, and the thread's next node gets it back from its checkpoint.
    """

    def __init__(
        self,
        workspace: arguments.StrPath | None = None,
        *,
        persist: bool | None = None,
        idle_timeout: float = 300,
        max_idle: int = 32,
        **sandbox_options: Any,
    ) -> None:
        inspect.signature(Sandbox).bind(**sandbox_options)
        if not isinstance(persist, bool | None):
            raise arguments.wrong_type("persist", "a bool or None", persist)
        if workspace is not None:
            sandbox_options["workspace"] = os.fsdecode(arguments.host_path("workspace", workspace))
        idle = IdleSandboxes(seconds("idle_timeout", idle_timeout), arguments.integer("max_idle", max_idle, lowest=0))
        self._pool = Pool(sandbox_options, persist, idle)

    def __enter__(self) -> Sandboxes:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Sandboxes:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await in_worker(self.close)

    def node(self, *, branch: Literal["shared", "fork"] = "shared") -> Callable[[Node], Node]:
        """Decorates a node, so that `current()` gives it the sandbox that its state names.

        Its work is kept if it returns, and undone if it raises or is interrupted. Parallel nodes take turns in one
        sandbox. With `branch="fork"` each runs at once in its own, and adds a `Branch` to `sandbox_branches`.
        """
        fork = arguments.choice("branch", branch, ("shared", "fork")) == "fork"

        def decorate(function: Node) -> Node:
            if not callable(function) or inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
                raise arguments.wrong_type("a node", "a function that returns (it may call a subgraph)", function)

            def run(state: Any, *more: Any, **injected: Any) -> Any:
                return run_in_transaction(
                    self._pool,
                    lambda: function(state, *more, **injected),
                    write_in_update,
                    fork=fork,
                    sent=named_id(state),
                )

            async def arun(state: Any, *more: Any, **injected: Any) -> Any:
                body = functools.partial(function, state, *more, **injected)
                return await arun_in_transaction(self._pool, body, write_in_update, fork=fork, sent=named_id(state))

            is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
            node = functools.wraps(function)(arun if is_async else run)
            node.__annotations__ = annotations_with_sandbox(function)
            return cast(Node, node)

        return decorate

    def tools(self, *, timeout: float | None = 120, max_output: int = 30_000, images: bool = True) -> list[BaseTool]:
        """`bash`, `python`, `read_file` and `write_file`. A longer output than `max_output` loses its middle.

        Plots and image files are returned as images. `images=False` is for a model that takes none from a tool.
        """
        limit = None if timeout is None else seconds("timeout", timeout)
        if not isinstance(images, bool):
            raise arguments.wrong_type("images", "a bool", images)
        return ready_tools(self._pool, limit, arguments.integer("max_output", max_output, lowest=1), images)

    def middleware(self, *, exclude: Collection[str] = ()) -> AgentMiddleware[Any, Any]:
        """For `create_agent`: adds SandboxState's keys, and runs each tool call as a `@boxes.node()`.

        The tools named in `exclude` do not wait for the sandbox, and cannot use `current()`.
        """
        if isinstance(exclude, str) or not all(isinstance(name, str) for name in exclude):
            raise arguments.wrong_type("exclude", "a list of tools' names", exclude)
        return SandboxMiddleware(self._pool, frozenset(exclude))

    def checkpoint(
        self, id: str, thread_id: object = None, checkpointer: BaseCheckpointSaver[Any] | None = None
    ) -> Checkpoint:
        """The checkpoint that a state's `sandbox` names, for its `diff()` or a `fork()` to look around in.

        "new" and "start" give the workspace that a thread began with if it is named, with its saver, or else today's.
        """
        if (thread_id is None) != (checkpointer is None):
            raise TypeError("thread_id and checkpointer go together")
        if id not in (NEW, START):
            return self._pool.find(id)
        self._pool.drop_lost()
        if checkpointer is None:
            return self._pool.find(id)
        return self._pool.start_in(Saver(checkpointer, None), str(thread_id))

    def delete_thread(self, thread_id: object, checkpointer: BaseCheckpointSaver[Any] | None = None) -> None:
        """Frees a thread's sandbox and checkpoints, also those of earlier programs, and deletes it from the saver.

        What the saver's other threads need is kept for them. Given no saver, it asks those that its graphs have used.
        """
        thread = None if thread_id is None else str(thread_id)
        if checkpointer is not None and thread is not None:
            checkpointer.delete_thread(thread)
        self._pool.delete_thread(thread, checkpointer, None)

    async def adelete_thread(self, thread_id: object, checkpointer: BaseCheckpointSaver[Any] | None = None) -> None:
        thread = None if thread_id is None else str(thread_id)
        if checkpointer is not None and thread is not None:
            await checkpointer.adelete_thread(thread)
        await in_worker(self._pool.delete_thread, thread, checkpointer, asyncio.get_running_loop())

    def close(self) -> None:
        """Ends the sandboxes, and releases the checkpoints that are not persisted."""
        self._pool.close()
