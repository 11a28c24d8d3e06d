"""The LangGraph task that is running, as LangGraph's public API shows it."""

from __future__ import annotations

import functools
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.config import get_config
from langgraph.constants import CONFIG_KEY_CHECKPOINTER
from langgraph.prebuilt import ToolNode
from langgraph.runtime import ExecutionInfo, get_runtime
from langgraph.types import Interrupt

from .._errors import Conflict
from ._progress import Chain, Progress
from ._saver import Saver
from ._state import KEY, SandboxChannel, channel_read_by

# Given bare tool calls, a ToolNode reads the graph's state for them. Nothing else shows a task more than its input.
_reader = ToolNode([])
_NO_CALL = {"type": "tool_call", "name": "", "args": {}, "id": ""}


class Task:
    def __init__(self, config: RunnableConfig, info: ExecutionInfo) -> None:
        options = config["configurable"]
        self.config = config
        self.id = info.task_id
        self.namespace = info.checkpoint_ns
        self.node: str = config["metadata"]["langgraph_node"]
        self.thread = None if info.thread_id is None else str(info.thread_id)
        self._attempt = info.node_attempt
        self._step = info.checkpoint_id
        steps: dict[str, str] = options["checkpoint_map"]
        self.graph = next(graph for graph, step in steps.items() if step == self._step)
        """The namespace of the graph that it is part of."""
        self.root_step = steps[""]
        """The id of the graph checkpoint that the outermost graph is at."""
        self.nested = self.graph != ""
        self._saver = options.get(CONFIG_KEY_CHECKPOINTER)

    @functools.cached_property
    def _channel(self) -> SandboxChannel | None:
        return channel_read_by(lambda: _reader.invoke([_NO_CALL], self.config))

    @property
    def has_state(self) -> bool:
        return self._channel is not None

    @property
    def progress(self) -> Progress:
        assert self._channel
        return self._channel.progress

    @property
    def entry(self) -> str:
        """The graph's `sandbox` when this step began, or at the graph's end once it has ended."""
        assert self._channel
        return str(self._channel.value)

    @property
    def saver(self) -> Saver | None:
        """The thread's, even in a subgraph that does not use it."""
        if self.thread is None or not isinstance(self._saver, BaseCheckpointSaver):
            return None
        return Saver(self._saver, self.progress.loop if self.has_state else None)

    @property
    def may_skip_subgraphs(self) -> bool:
        """It may have run before, and then LangGraph does not repeat what its subgraphs finished."""
        return self.progress.resumed and self._attempt == 1

    def recall(self) -> None:
        """Learns from the saver what an earlier run did in this step. Only a run's first step can have had one."""
        progress, saver = self.progress, self.saver
        with progress.lookup:
            if progress.recalled or saver is None or self.thread is None:
                return
            latest = saver.get(self.thread, self.graph)
            addressed = self.config["metadata"].get("checkpoint_id") == self._step
            if latest is None or str(latest.checkpoint["id"]) != self._step:
                progress.resumed = addressed  # the thread has moved on, so all of the step's tasks run again
            elif not addressed or any(_is_question(value) for _, _, value in latest.pending_writes or ()):
                assert self._channel
                progress.resumed = True
                for task, key, value in latest.pending_writes or ():
                    if key == KEY:
                        progress.earlier.setdefault(task, []).extend(self._channel.chains_in([value]))
            progress.recalled = True

    def chain(self) -> Chain:
        """The checkpoints that this step has made so far, in this run or in one that it resumes."""
        self.progress.begin(self.id, self._attempt)
        chains = self.progress.chains()
        longest = max(chains, key=len, default=[])
        if not set(longest) <= {chain[-1] for chain in chains}:
            raise Conflict(
                f"{self.node!r} cannot run: a finished task of this step built on the work of one that must run again. "
                "Replay the step from its graph checkpoint"
            )
        return longest

    def record(self, chain: Chain) -> None:
        self.progress.record(self.id, self._attempt, chain)


def _is_question(write: Any) -> bool:
    return isinstance(write, list | tuple) and any(isinstance(part, Interrupt) for part in write)


def running_task() -> Task | None:
    try:
        config, runtime = get_config(), get_runtime()
    except (RuntimeError, KeyError):
        return None
    return Task(config, runtime.execution_info) if runtime and runtime.execution_info else None
