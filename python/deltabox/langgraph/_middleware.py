"""Runs an agent's tool calls in the thread's sandbox."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any, cast

from langchain.agents.middleware import AgentMiddleware, AgentState, ToolCallRequest
from langchain_core.messages import ToolMessage
from langgraph.types import Command

from .._errors import UnsupportedState
from ._lost import in_messages
from ._pool import Pool
from ._run import arun_in_transaction, atake_notice, run_in_transaction, take_notice
from ._state import SandboxState
from ._updates import write_in_answer

Answer = ToolMessage | Command[Any]


class _AgentState(AgentState[Any], SandboxState):
    pass


class SandboxMiddleware(AgentMiddleware[Any, Any]):
    state_schema = _AgentState

    def __init__(self, pool: Pool, excluded: frozenset[str]) -> None:
        self._pool = pool
        self._excluded = excluded

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Answer]) -> Answer:
        def call() -> Answer:
            return cast(Answer, in_messages(take_notice(), handler(request)))

        if request.tool_call["name"] in self._excluded:
            return handler(request)
        try:
            return run_in_transaction(self._pool, call, write_in_answer)
        except UnsupportedState as refusal:
            return _undone(request, refusal)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Answer]]
    ) -> Answer:
        async def call() -> Answer:
            return cast(Answer, in_messages(await atake_notice(), await handler(request)))

        if request.tool_call["name"] in self._excluded:
            return await handler(request)
        try:
            return await arun_in_transaction(self._pool, call, write_in_answer)
        except UnsupportedState as refusal:
            return _undone(request, refusal)


def _undone(request: ToolCallRequest, refusal: UnsupportedState) -> ToolMessage:
    """The model's own command caused this fault, so the model can avoid it."""
    text = f"This call was undone, because the sandbox could not be saved after it: {refusal}"
    return ToolMessage(text, tool_call_id=request.tool_call["id"], name=request.tool_call["name"], status="error")
