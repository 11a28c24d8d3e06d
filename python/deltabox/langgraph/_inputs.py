"""Lets a node whose input has no `sandbox` find the graph's."""

from __future__ import annotations

import dataclasses
import inspect
import typing
from collections.abc import Callable
from typing import Any

from pydantic import BaseModel

from ._state import KEY


def annotations_with_sandbox(node: Callable[..., Any]) -> dict[str, Any]:
    """LangGraph shows the task of a Send only the keys in its first parameter's annotation, so that gains one."""
    annotations = dict(getattr(node, "__annotations__", {}))
    try:
        first = next(iter(inspect.signature(node).parameters))
        schema = typing.get_type_hints(node).get(first)
        keys = typing.get_type_hints(schema, include_extras=True) if isinstance(schema, type) else {}
    except (NameError, TypeError, StopIteration):  # LangGraph then takes the graph's state too
        return annotations
    if isinstance(schema, type) and keys and KEY not in keys:
        annotations[first] = _wider(schema, keys)
    return annotations


def _wider(schema: type, keys: dict[str, Any]) -> type:
    """A schema with one more key, which makes the input that the node asked for."""

    def narrow(_: type, **values: Any) -> Any:
        values.pop(KEY, None)
        return schema(**values) if dataclasses.is_dataclass(schema) or issubclass(schema, BaseModel) else values

    wider: type = dataclasses.dataclass(type(schema.__name__, (), {"__new__": narrow}))
    wider.__annotations__ = {**keys, KEY: str}
    return wider
