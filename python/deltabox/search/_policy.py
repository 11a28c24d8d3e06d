"""Where a search goes next, and what it gives up."""

from __future__ import annotations

import collections
import dataclasses
import math
from collections.abc import Collection, Iterable
from typing import Any

from .. import _arguments as arguments
from ._node import Node
from ._tree import SearchResult


@dataclasses.dataclass
class Policy:
    """See `mcts` for the fields. In each method, `busy` is the nodes that workers are using."""

    nodes: int | None
    seconds: float | None
    target: float | None
    depth: int | None
    exploration: float = 0
    keep: int | None = None
    scores_start: bool = False

    def __post_init__(self) -> None:
        for name in ("nodes", "depth", "keep"):
            if (count := getattr(self, name)) is not None:
                arguments.integer(name, count, lowest=1)
        if self.target is not None:
            self.target = finite("target", self.target)
        if self.seconds is not None and finite("seconds", self.seconds) <= 0:
            raise ValueError(f"seconds must be positive, not {self.seconds!r}")
        if finite("exploration", self.exploration) < 0:
            raise ValueError(f"exploration must not be negative: {self.exploration!r}")

    def select(self, tree: SearchResult, busy: Collection[Node]) -> Node | None:
        """Descends by UCT to a node that has something to try."""
        ready = {node for node in tree.nodes if node._untried and node.checkpoint} | {
            node for node in self._waiting(tree, busy) if not node.error
        }
        if not ready:
            return None
        leads_there = _with_ancestors(ready)
        scores = [node.score for node in tree.nodes if node.score is not None]
        spread = max(scores, default=0) - min(scores, default=0) or 1  # so that the scores' scale does not matter

        def bound(child: Node) -> float:
            assert child.parent and child._value is not None
            doubt = math.sqrt(math.log(child.parent._visits) / child._visits)
            return child._value / spread + self.exploration * doubt

        node = tree.root
        while node not in ready:
            node = max((child for child in node.children if child in leads_there), key=bound)
        return node

    def prune(self, tree: SearchResult, busy: Collection[Node]) -> None:
        """Releases each node that leads neither to the best one nor to anything left to try."""
        waiting = self._waiting(tree, busy)
        if self.keep is not None and len(waiting) > self.keep:
            waiting.sort(key=lambda node: (math.inf if node.score is None else node.score, node.depth), reverse=True)
            for node in waiting[self.keep :]:
                node._untried = collections.deque()
            del waiting[self.keep :]
        with_actions = (node for node in tree.nodes if node._untried)
        needed = _with_ancestors([tree.best, *busy, *waiting, *with_actions, *_unscored(tree)])
        for node in tree.nodes:
            if node.checkpoint and node not in needed:
                node._release()

    def unfinished(self, tree: SearchResult) -> list[Node]:
        """The nodes that failed, and would otherwise have given the search more to try."""
        return [*_unscored(tree), *(node for node in self._waiting(tree, ()) if node.error)]

    def _waiting(self, tree: SearchResult, busy: Collection[Node]) -> list[Node]:
        """The nodes that `propose` has yet to answer for."""
        return [
            node
            for node in tree.nodes
            if node.checkpoint
            and node._untried is None
            and node not in busy
            and (node.score is not None or not node.parent)
            and (self.depth is None or node.depth < self.depth)
        ]


def finite(name: str, value: Any) -> float:
    if not hasattr(value, "__float__"):
        raise arguments.wrong_type(name, "a number", value)
    if not math.isfinite(value):
        raise ValueError(f"{name} must be finite, not {value!r}")
    return float(value)


def _unscored(tree: SearchResult) -> list[Node]:
    """Those whose action or evaluation has failed, and can be done again."""
    return [node for node in tree.nodes[1:] if node.score is None and not node._is_lost()]


def _with_ancestors(nodes: Iterable[Node]) -> set[Node]:
    found = set()
    for node in nodes:
        for above in node._ancestry():
            if above in found:
                break
            found.add(above)
    return found
