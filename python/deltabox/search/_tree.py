"""The tree that a search grows, and what the user gets of it."""

from __future__ import annotations

import collections
import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, Literal

from .._diff import Diff
from .._display.outline import Entry
from .._display.tree import draw_tree
from .._errors import CheckpointNotFound
from .._sandbox import Checkpoint, Sandbox

Action = str | Callable[[Sandbox], object]
Ending = Literal["target", "nodes", "seconds", "exhausted", "interrupted"]


class Node:
    """One state: the start, or what an action made of its parent's."""

    def __init__(self, parent: Node | None, action: Action | None) -> None:
        self.parent = parent
        self.action = action
        self.depth: int = parent.depth + 1 if parent else 0
        self.children: list[Node] = []
        self.outcome: Any = None
        """What the action gave: for a command, its Result."""
        self.notes: Any = None
        """The user's own. `evaluate` can leave a test's output here, for `propose`."""
        self.score: float | None = None
        self.error: Exception | None = None
        """Why it has no score, or why nothing was proposed from it."""
        self.checkpoint: Checkpoint | None = None
        """None once it has been released."""
        self._untried: collections.deque[Action] | None = None  # None until `propose` has been asked
        self._visits = 0  # of the actions below it too, and those in progress, so that workers spread out
        self._value: float | None = None  # the best score at or below it

    def __repr__(self) -> str:
        outcome = f"score {self.score:g}" if self.score is not None else repr(self.error) if self.error else "no score"
        return f"<Node {self._label()!r}: {outcome}>"

    @property
    def path(self) -> list[Node]:
        """The nodes that lead here, each with its action and outcome. The start is not among them."""
        return [node for node in self._ancestry() if node.parent][::-1]

    def _ancestry(self) -> Iterator[Node]:
        node: Node | None = self
        while node:
            yield node
            node = node.parent

    def _label(self) -> str:
        action = self.action
        if isinstance(action, functools.partial):
            return f"{getattr(action.func, '__name__', action.func)}({', '.join(map(repr, action.args))})"
        return "start" if action is None else str(getattr(action, "__name__", action))

    def _held(self) -> Checkpoint:
        if (checkpoint := self.checkpoint) is None:
            raise CheckpointNotFound("the search's checkpoints have been released")
        return checkpoint

    def _release(self) -> None:
        """One that the user has persisted is the user's: releasing it would take it off the disk."""
        checkpoint, self.checkpoint = self.checkpoint, None
        with contextlib.suppress(CheckpointNotFound):
            if checkpoint and not checkpoint.persisted:
                checkpoint.release()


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

    def release(self) -> None:
        """Releases the checkpoints that the search took, but for any that have been persisted."""
        if not self._owns_start:
            self.root.checkpoint = None
        for node in self.nodes:
            node._release()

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
