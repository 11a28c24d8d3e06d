"""Turns nodes into plain data for the shelf, and back. The keys written here are stored."""

from __future__ import annotations

import collections
import warnings
from typing import Any

from ._node import Action, Node, label_of
from ._values import Unsaved, decode, encode, is_unsaved


def encode_nodes(nodes: list[Node]) -> list[dict[str, Any]]:
    numbers: dict[Node | None, int] = {node: number for number, node in enumerate(nodes)}
    stored = [_encode_node(node) | {"parent": numbers.get(node.parent)} for node in nodes]
    values = [fields[key] for fields in stored for key in ("outcome", "notes")]
    warn_of_unsaved([decode(value) for value in values if is_unsaved(value)], level=4)
    return stored


def _encode_node(node: Node) -> dict[str, Any]:
    return {
        "action": _encode_action(node.action),
        "outcome": encode(node.outcome),
        "notes": encode(node.notes),
        "score": node.score,
        "error": node.error and {"text": repr(node.error), "value": encode(node.error)},
        "checkpoint": node.checkpoint and node.checkpoint.id,
        "untried": None if node._untried is None else [_encode_action(action) for action in node._untried],
        "visits": node._visits,
    }


def _encode_action(action: Action | None) -> Any:
    return encode(action, label_of(action))


def decode_node(node: Node, fields: dict[str, Any]) -> None:
    node.outcome, node.notes, node._visits = decode(fields["outcome"]), decode(fields["notes"]), fields["visits"]
    if fields["untried"] is not None:
        node._untried = collections.deque(map(decode, fields["untried"]))
    if fields["error"]:  # many libraries' exceptions do not survive pickle
        error = decode(fields["error"]["value"])
        node.error = error if isinstance(error, Exception) else RuntimeError(fields["error"]["text"])


def warn_of_unsaved(values: list[object], level: int) -> None:
    if lost := [value for value in values if isinstance(value, Unsaved)]:
        message = f"{len(lost)} of the search's outcomes and notes are not kept, such as {lost[0]}: {lost[0].reason}"
        warnings.warn(message, RuntimeWarning, stacklevel=level)
