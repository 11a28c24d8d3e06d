"""Finds the searches that were persisted."""

from __future__ import annotations

from .. import _arguments as arguments
from .._arguments import StrPath
from .._sandbox import Sandbox, Store, as_store
from . import _shelf
from ._node import Node
from ._stored_nodes import decode_node, warn_of_unsaved
from ._tree import SearchResult
from ._values import Unsaved, decode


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
        decode_node(node, fields)
        if fields["score"] is not None:
            tree._set_score(node, fields["score"])
    _replace_unsaved_actions(tree)
    warn_of_unsaved([value for node in tree.nodes for value in (node.outcome, node.notes)], level=3)
    return tree


def remove(name: str, *, store: Store | StrPath | None = None) -> None:
    """Removes a persisted search, and releases the checkpoints that were put on disk for it. The best stays."""
    _shelf.remove(as_store(store), name)


def _replace_unsaved_actions(tree: SearchResult) -> None:
    """Where an action that is still to be done has been lost, `propose` is asked anew."""
    for node in tree.nodes:
        undone = [child.action for child in node.children if child._awaits_action()]
        if any(isinstance(action, Unsaved) for action in (*undone, *(node._untried or ()))):
            node._untried = None
