"""Searches for the best state of a sandbox, with the user's own `propose` and `evaluate`.

with deltabox.search.mcts(box, propose, evaluate, nodes=50, target=1.0) as result:
    print(result.score, result.actions, result.patch())
"""

from __future__ import annotations

from .. import _arguments as arguments
from .._sandbox import Checkpoint, Sandbox
from ._policy import Policy
from ._run import Evaluate, Propose, Run
from ._tree import Action, Node, SearchResult

__all__ = ["Action", "Node", "SearchResult", "best_of_n", "interrupted", "mcts"]


def mcts(
    start: Sandbox | Checkpoint | SearchResult,
    propose: Propose,
    evaluate: Evaluate,
    *,
    nodes: int | None = None,
    seconds: float | None = None,
    target: float | None = None,
    depth: int | None = None,
    parallel: int = 4,
    exploration: float = 0.5,
    keep: int | None = 64,
    timeout: float | None = None,
    progress: bool | None = None,
) -> SearchResult:
    """Monte Carlo tree search. It works in forks, so `start` stays as it is. An earlier result is continued.

    `propose(box, node)` gives the actions to try from a node: commands, or functions of a sandbox.
    `evaluate(box, node)` gives a node's score, and higher is better. What either does to `box` is thrown away.

    It ends after `nodes` actions, after `seconds`, or at a score of `target`. `depth` is the most actions in a row,
    `keep` the most nodes that wait to be expanded, and `timeout` the limit for each command.
    """
    if nodes is None and seconds is None:
        raise ValueError("a search needs a budget: give nodes, seconds or both")
    policy = Policy(nodes, seconds, target, depth, exploration, keep, scores_start=True)
    return Run(propose, evaluate, policy, parallel, timeout).search(start, progress)


def best_of_n(
    start: Sandbox | Checkpoint,
    propose: Propose,
    evaluate: Evaluate,
    n: int,
    *,
    seconds: float | None = None,
    target: float | None = None,
    parallel: int = 4,
    timeout: float | None = None,
    progress: bool | None = None,
) -> SearchResult:
    """Tries the first `n` actions that `propose` gives, each in a fork of `start`, and keeps the best. See `mcts`."""
    policy = Policy(arguments.integer("n", n, lowest=1), seconds, target, depth=1)
    return Run(propose, evaluate, policy, parallel, timeout).search(start, progress)


def interrupted() -> SearchResult | None:
    """The result so far of the last search that Ctrl-C, or a notebook's Stop button, ended."""
    return Run.interrupted
