"""Reads and changes the sandbox's key in whatever a node or a tool returns."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Collection, Mapping
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import set_config_context
from langgraph.config import get_config
from langgraph.graph.ui import push_ui_message
from langgraph.runtime import Runtime
from langgraph.types import Command, Send
from pydantic import BaseModel

from ._state import BRANCHES, KEY

Write = Callable[[Any, str, object], Any]
"""Writes a value to a key of the state, given what the task is about to return. Gives what it should return."""


def write_in_update(result: Any, key: str, value: object) -> Any:
    """For a node."""
    if result is None or isinstance(result, dict):
        return {**(result or {}), key: value}
    if isinstance(result, Command):
        return result if result.graph == Command.PARENT else _extended(result, key, value)
    if _is_several(result):
        return [*result, Command(update={key: value})]
    if _is_record(result):
        return [result, Command(update={key: value})]
    return write_aside(result, key, value)


def write_in_answer(answer: Any, key: str, value: object) -> Any:
    """For an agent's tool call."""
    if isinstance(answer, ToolMessage):
        return Command(update={"messages": [answer], key: value})
    if isinstance(answer, list):
        return [*answer, Command(update={key: value})]
    return write_in_update(answer, key, value)


def write_aside(result: Any, key: str, value: object) -> Any:
    """For a call whose result does not reach the graph, such as one of a deepagents backend.

    Only a write is saved with its task, and `push_ui_message` is the one public way to make it from there.
    """
    config = get_config()
    options = {
        name: option.override(stream_writer=lambda _: None) if isinstance(option, Runtime) else option
        for name, option in config["configurable"].items()
    }
    with set_config_context(RunnableConfig(configurable=options)) as unstreamed:
        unstreamed.run(push_ui_message, key, {"value": value}, state_key=key)
    return result


def named_id(state: Any) -> str | None:
    """The id in a node's input, or in its update."""
    id = state.get(KEY) if isinstance(state, Mapping) else getattr(state, KEY, None)
    return id if isinstance(id, str) and id else None


def take_id(result: Any) -> tuple[Any, str | None]:
    """The result without an id, and the id that it had."""
    if isinstance(result, Command):
        update, id = take_id(result.update)
        return dataclasses.replace(result, update=update), id
    if isinstance(result, dict) and (id := named_id(result)):
        return {key: value for key, value in result.items() if key != KEY}, id
    if _is_several(result):
        parts, ids = zip(*map(take_id, result), strict=True)
        return list(parts), next(filter(None, reversed(ids)), None)
    return result, None


def tell_parent(result: Any, key: str, value: object) -> Any:
    """A Command for the parent graph ends this one, whose own state then never gets there."""
    if _is_several(result):
        return [tell_parent(part, key, value) for part in result]
    if isinstance(result, Command) and result.graph == Command.PARENT:
        return _extended(result, key, value)
    return result


def refresh_sends(result: Any, stale: Collection[str], id: str) -> Any:
    """A node that Sends its own state on cannot know the id of the checkpoint that is taken after it."""
    if isinstance(result, Send) and isinstance(result.arg, dict) and named_id(result.arg) in stale:
        result = copy.copy(result)
        result.arg = {**result.arg, KEY: id}
    elif isinstance(result, Command):
        return dataclasses.replace(result, goto=refresh_sends(result.goto, stale, id))
    elif isinstance(result, (list, tuple)) and any(isinstance(part, (Command, Send)) for part in result):
        return [refresh_sends(part, stale, id) for part in result]
    return result


def plain_update(result: Any) -> Any:
    """What a branch is remembered by."""
    if _is_several(result):
        return [plain_update(part) for part in result]
    update = result.update if isinstance(result, Command) else result
    return {key: value for key, value in update.items() if key != BRANCHES} if isinstance(update, dict) else update


def _is_several(result: Any) -> bool:
    return isinstance(result, (list, tuple)) and any(isinstance(part, Command) for part in result)


def _is_record(result: Any) -> bool:
    return isinstance(result, BaseModel) or dataclasses.is_dataclass(result)


def _extended(command: Command[Any], key: str, value: object) -> Command[Any]:
    update: Any = command.update
    if isinstance(update, BaseModel):  # LangGraph leaves out a None that is only a field's default
        fields, given = type(update).model_fields, update.model_fields_set
        update = {
            name: it for name, it in update if it is not None or name in given or fields[name].default is not None
        }
    elif dataclasses.is_dataclass(update):
        update = {field.name: getattr(update, field.name) for field in dataclasses.fields(update)}
    if isinstance(update, list | tuple):
        return dataclasses.replace(command, update=[*update, (key, value)])
    return dataclasses.replace(command, update={**(update or {}), key: value})
