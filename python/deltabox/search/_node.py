"""A node of a search's tree."""

from __future__ import annotations

import collections
import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

from .._errors import CheckpointNotFound
from .._sandbox import Checkpoint, Sandbox
from ._values import Unsaved

Action = str | Callable[[Sandbox], object]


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
