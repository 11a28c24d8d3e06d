"""Reads and changes the sandbox's key in whatever a node or a tool returns."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Collection, Mapping
from typing import Any

from langgraph.types import Command, Send

from ._state import BRANCHES, KEY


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
        if result.update is None or isinstance(result.update, dict):
            return dataclasses.replace(result, update={**(result.update or {}), key: value})
        return dataclasses.replace(result, update=[*result._update_as_tuples(), (key, value)])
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
