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
from ._values import Unsaved

Action = str | Callable[[Sandbox], object]
Ending = Literal["target", "nodes", "seconds", "exhausted", "failed", "interrupted"]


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
        """Why it has no score, or why nothing was proposed from it. A search that continues tries it again."""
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
        return label_of(self.action)

    def _awaits_action(self) -> bool:
        """Its action has failed."""
        return self.parent is not None and self.score is None and self.checkpoint is None

    def _is_lost(self) -> bool:
        return self._awaits_action() and isinstance(self.action, Unsaved)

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


def label_of(action: Action | None) -> str:
    if isinstance(action, functools.partial):
        return f"{getattr(action.func, '__name__', action.func)}({', '.join(map(repr, action.args))})"
    return "start" if action is None else str(getattr(action, "__name__", action))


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
        from ._persist import persist  # which builds trees

        persist(self, name)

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
