"""The tree that a search grows, and what the user gets of it."""

from __future__ import annotations

from typing import Literal

from .._diff import Diff
from .._display.outline import Entry
from .._display.tree import draw_tree
from .._sandbox import Checkpoint, Sandbox
from . import _shelf
from ._node import Action, Node
from ._stored_nodes import encode_nodes

Ending = Literal["target", "nodes", "seconds", "exhausted", "failed", "interrupted"]


class SearchResult:
    """What a search found. It holds checkpoints until `release()`, or the end of a `with` block."""

    def __init__(self, start: Checkpoint, *, owns_start: bool) -> None:
        self.root = Node(None, None)
        self.root.checkpoint = start
        self.best = self.root
        """The node with the highest score, and of equals the nearest. It is the start while none has a score."""
        self.nodes = [self.root]
        """All of them, in the order that they were finished."""
        self.ended: Ending | None = None
        self._owns_start = owns_start
        self._like: Sandbox | None = None

    def __repr__(self) -> str:
        return f"<SearchResult: {self._summary()}>"

    def _repr_mimebundle_(self, **options: object) -> dict[str, str]:
        return draw(self)

    def __enter__(self) -> SearchResult:
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()

    @property
    def score(self) -> float | None:
        return self.best.score

    @property
    def checkpoint(self) -> Checkpoint:
        """The best state, from before it was evaluated."""
        return self.best._held()

    @property
    def actions(self) -> list[Action]:
        """Those that lead from the start to the best state."""
        return [node.action for node in self.best.path if node.action is not None]

    @property
    def failures(self) -> list[Node]:
        """The nodes that have an `error`."""
        return [node for node in self.nodes if node.error]

    def diff(self) -> Diff:
        """What the best actions changed in the workspace."""
        return self.checkpoint.diff(self.root._held())

    def patch(self) -> str:
        return self.diff().patch()

    def persist(self, name: str) -> None:
        """Keeps the search in its store, for `search.load` in any program. It replaces an earlier one of that name."""
        self._check_idle()
        start = self.root._held()
        stored = {"nodes": encode_nodes(self.nodes), "ended": self.ended, "owns_start": self._owns_start}
        # Once the best is on disk, nothing would show that the user had persisted it too, in order to keep it.
        users = [self.checkpoint.id, *([] if self._owns_start else [start.id])]
        _shelf.put(start._store, name, stored, [node.checkpoint for node in self.nodes if node.checkpoint], users)

    def release(self) -> None:
        """Releases the checkpoints that the search took, but for any that have been persisted."""
        if not self._owns_start:
            self.root.checkpoint = None
        for node in self.nodes:
            node._release()

    def _check_idle(self) -> None:
        self.root._held()
        if self.ended is None:
            raise RuntimeError("the search is still running")

    def _fork(self, checkpoint: Checkpoint) -> Sandbox:
        if self._like is None:
            return checkpoint.fork()[0]
        with self._like.fork()[0] as carrier:  # a rollback keeps its rules, and only a fork reseeds
            carrier.rollback(checkpoint)
            return carrier.fork()[0]

    def _add(self, node: Node) -> None:
        assert node.parent
        node.parent.children.append(node)
        self.nodes.append(node)

    def _set_score(self, node: Node, score: float) -> None:
        node.score = score
        for above in node._ancestry():
            above._value = score if above._value is None else max(above._value, score)
        if self.score is None or (score, -node.depth) > (self.score, -self.best.depth):
            self.best = node

    def _summary(self) -> str:
        parts = [f"{len(self.nodes) - 1} tried"]
        if failed := len(self.failures):
            parts.append(f"{failed} failed")
        parts.append("no score" if self.score is None else f"best {self.score:.4g} at depth {self.best.depth}")
        if self.ended:
            parts.append(_ENDINGS[self.ended])
        return ", ".join(parts)


_ENDINGS = {
    "target": "target reached",
    "nodes": "node budget spent",
    "seconds": "out of time",
    "exhausted": "nothing left to try",
    "failed": "ended by failures",
    "interrupted": "interrupted",
}


def draw(tree: SearchResult, *, heading: str | None = None, brief: bool = False) -> dict[str, str]:
    """It may be called while workers add to the tree."""
    best_path = set(tree.best._ancestry())
    entries: dict[Node | None, Entry] = {}
    for node in list(tree.nodes):
        entries[node] = Entry(
            parent=entries.get(node.parent),
            label=node._label(),
            checkpoint=node.checkpoint,
            score=node.score,
            failure=f"{type(node.error).__name__}: {node.error}" if node.error else None,
            marked=node in best_path,
            rank=-float("inf") if node.score is None else node.score,
        )
    return draw_tree(list(entries.values()), heading or f"Search: {tree._summary()}", brief=brief)
