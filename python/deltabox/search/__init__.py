"""Searches for the best state of a sandbox, with the user's own `propose` and `evaluate`.

with deltabox.search.mcts(box, propose, evaluate, nodes=50, target=1.0) as result:
    print(result.score, result.actions, result.patch())
"""

from __future__ import annotations

from . import _searches, aio
from ._node import Action, Node
from ._persisted import load, remove
from ._run import Run
from ._tree import SearchResult
from ._values import Unsaved

__all__ = ["Action", "Node", "SearchResult", "Unsaved", "aio", "best_of_n", "interrupted", "load", "mcts", "remove"]

mcts = _searches.blocking(_searches.mcts)
best_of_n = _searches.blocking(_searches.best_of_n)


def interrupted() -> SearchResult | None:
    """The result so far of the last search that Ctrl-C, a notebook's Stop button or a cancellation ended."""
    Run.unclaimed = None
    return Run.interrupted
