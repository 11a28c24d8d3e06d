"""The LangGraph task that is running. Every use of LangGraph's internals is here.

Its public API shows a node neither the keys outside its input, nor which tasks of its step have finished. The saver
cannot tell the second either: a replay ignores the writes that it holds.
"""

from __future__ import annotations

import functools
import inspect
from typing import Any

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_config

from .._errors import Conflict, HostUnsupported
from ._state import KEY, SandboxChannel, as_chain


class Task:
    def __init__(self, options: dict[str, Any]) -> None:
        try:
            self.run = _loop_of(options["__pregel_call"])
            """Stands for this invocation of this graph."""
            self.id: str = options["__pregel_task_id"]
            self.namespace: str = options["checkpoint_ns"]
            self._send = options["__pregel_send"]
            self._tasks = self.run.tasks
            self.node: str = self._tasks[self.id].name
            self._channel = self.run.channels.get(KEY)
            self._saver = self.run.checkpointer
            self.nested: bool = self.run.is_nested
            first_attempt = options["__pregel_runtime"].execution_info.node_attempt == 1
            resuming = options.get("__pregel_resuming") and not self.run.is_replaying
        except (AttributeError, KeyError, TypeError) as error:
            raise HostUnsupported(f"deltabox.langgraph cannot follow this version of LangGraph: {error!r}") from error
        thread = options.get("thread_id")
        self.thread = None if thread is None else str(thread)
        self.may_skip_subgraphs = bool(resuming and first_attempt and self.saved)
        """It may have run before, and then LangGraph does not repeat what its subgraphs finished."""

    @property
    def graph(self) -> str:
        """The namespace of the graph that it is part of."""
        return self.namespace.rpartition("|")[0]

    @property
    def saved(self) -> bool:
        return self._saver is not None

    @property
    def outlives_program(self) -> bool:
        return self.saved and not isinstance(self._saver, InMemorySaver)

    @property
    def has_state(self) -> bool:
        return isinstance(self._channel, SandboxChannel)

    @property
    def entry(self) -> str:
        """The graph's `sandbox` when this step began, or at the graph's end once it has ended."""
        return str(self._channel.get())

    def chain(self) -> list[str]:
        """The checkpoints that this step has made so far, in this run or in one that it resumes."""
        chains = [
            as_chain(write)
            for task in list(self._tasks.values())
            for key, write in list(task.writes)
            if key == KEY and (isinstance(write, list) or task.id == self.id)
        ]
        longest = max(chains, key=len, default=[])
        if not set(longest) <= {chain[-1] for chain in chains}:
            raise Conflict(
                f"{self.node!r} cannot run: a finished task of this step built on the work of one that must run again. "
                "Replay the step from its graph checkpoint"
            )
        return longest

    def write_chain(self, chain: list[str]) -> None:
        self.write(KEY, chain[0] if len(chain) == len(self._tasks) == 1 else chain)

    def write(self, key: str, value: object) -> None:
        self._send([(key, value)])


def _loop_of(call: Any) -> Any:
    while not isinstance(call, functools.partial):  # a node's timeout wraps it
        call = inspect.getclosurevars(call).nonlocals["call"]
    return call.keywords["schedule_task"].__self__


def running_task() -> Task | None:
    try:
        options = get_config().get("configurable", {})
    except RuntimeError:
        return None
    return Task(options) if "checkpoint_ns" in options else None
