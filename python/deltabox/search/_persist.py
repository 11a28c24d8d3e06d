"""Turns a tree into plain data for the shelf, and back. The keys written here are stored."""

from __future__ import annotations

import collections
import warnings
from typing import Any

from .. import _arguments as arguments
from .._arguments import StrPath
from .._sandbox import Sandbox, Store, as_store
from . import _shelf
from ._tree import Action, Node, SearchResult, label_of
from ._values import Unsaved, decode, encode, is_unsaved


def persist(tree: SearchResult, name: str) -> None:
    tree._check_idle()
    start = tree.root._held()
    numbers: dict[Node | None, int] = {node: number for number, node in enumerate(tree.nodes)}
    nodes = [_encode_node(node) | {"parent": numbers.get(node.parent)} for node in tree.nodes]
    stored = {"nodes": nodes, "ended": tree.ended, "owns_start": tree._owns_start}
    checkpoints = [node.checkpoint for node in tree.nodes if node.checkpoint]
    # Once the best is on disk, nothing would show that the user had persisted it too, in order to keep it.
    users = [tree.checkpoint.id, *([] if tree._owns_start else [start.id])]
    _shelf.put(start._store, name, stored, checkpoints, users)
    _warn_of([decode(node[key]) for node in nodes for key in ("outcome", "notes") if is_unsaved(node[key])], level=4)


def load(name: str, *, store: Store | StrPath | None = None, like: Sandbox | None = None) -> SearchResult:
    """The search that `SearchResult.persist` kept under that name, in any program. `mcts` continues it.

    Network rules are not stored. With `like`, the search's forks get that sandbox's rules and limits.
    """
    if like is not None and not isinstance(like, Sandbox):
        raise arguments.wrong_type("like", "a Sandbox", like)
    store = as_store(like.store if like and store is None else store)
    if like and like.store.path != store.path:
        raise ValueError(f"like must be a sandbox of the search's store, {store.path}")
    with _shelf.get(store, name) as stored:
        checkpoints = [fields["checkpoint"] and store.get(fields["checkpoint"]) for fields in stored["nodes"]]
    tree = SearchResult(checkpoints[0], owns_start=stored["owns_start"])
    tree.ended, tree._like = stored["ended"], like
    for fields, checkpoint in zip(stored["nodes"], checkpoints, strict=True):
        node = tree.root
        if fields["parent"] is not None:
            tree._add(node := Node(tree.nodes[fields["parent"]], decode(fields["action"])))
        node.checkpoint = checkpoint
        _decode_node(node, fields)
        if fields["score"] is not None:
            tree._set_score(node, fields["score"])
    _replace_unsaved_actions(tree)
    _warn_of([value for node in tree.nodes for value in (node.outcome, node.notes)], level=3)
    return tree


def remove(name: str, *, store: Store | StrPath | None = None) -> None:
    """Removes a persisted search, and releases the checkpoints that were put on disk for it. The best stays."""
    _shelf.remove(as_store(store), name)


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


def _decode_node(node: Node, fields: dict[str, Any]) -> None:
    node.outcome, node.notes, node._visits = decode(fields["outcome"]), decode(fields["notes"]), fields["visits"]
    if fields["untried"] is not None:
        node._untried = collections.deque(map(decode, fields["untried"]))
    if fields["error"]:  # many libraries' exceptions do not survive pickle
        error = decode(fields["error"]["value"])
        node.error = error if isinstance(error, Exception) else RuntimeError(fields["error"]["text"])


def _replace_unsaved_actions(tree: SearchResult) -> None:
    """Where an action that is still to be done has been lost, `propose` is asked anew."""
    for node in tree.nodes:
        undone = [child.action for child in node.children if child._awaits_action()]
        if any(isinstance(action, Unsaved) for action in (*undone, *(node._untried or ()))):
            node._untried = None


def _warn_of(values: list[object], level: int) -> None:
    if lost := [value for value in values if isinstance(value, Unsaved)]:
        message = f"{len(lost)} of the search's outcomes and notes are not kept, such as {lost[0]}: {lost[0].reason}"
        warnings.warn(message, RuntimeWarning, stacklevel=level)
