"""The searches and their arguments. Each function prepares a run, which has a blocking form and a coroutine."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Coroutine
from typing import Any, ParamSpec, TypeVar

from .. import _arguments as arguments
from .._sandbox import Checkpoint, Sandbox
from ._policy import Policy
from ._run import Run
from ._steps import Evaluate, Propose, Steps
from ._tree import SearchResult

P = ParamSpec("P")
T = TypeVar("T")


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
    retries: int = 3,
    progress: bool | None = None,
) -> Run:
    """Monte Carlo tree search. It works in forks, so `start` stays as it is. An earlier result is continued.

    `propose(box, node)` gives the actions to try from a node: commands, or functions of a sandbox.
    `evaluate(box, node)` gives a node's score, and higher is better. What either does to `box` is thrown away.
    Any of the three may be `async`. One that raises is called again, up to `retries` times.

    It ends after `nodes` actions, after `seconds`, or at a score of `target`. `depth` is the most actions in a row,
    `keep` the most nodes that wait to be expanded, and `timeout` the limit for each command.
    """
    if nodes is None and seconds is None:
        raise ValueError("a search needs a budget: give nodes, seconds or both")
    policy = Policy(nodes, seconds, target, depth, exploration, keep, scores_start=True)
    return Run(start, Steps(propose, evaluate, timeout, retries), policy, parallel, progress)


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
    retries: int = 3,
    progress: bool | None = None,
) -> Run:
    """Tries the first `n` actions that `propose` gives, each in a fork of `start`, and keeps the best. See `mcts`."""
    policy = Policy(arguments.integer("n", n, lowest=1), seconds, target, depth=1)
    return Run(start, Steps(propose, evaluate, timeout, retries), policy, parallel, progress)


def blocking(prepare: Callable[P, Run]) -> Callable[P, SearchResult]:
    def search(*given: P.args, **options: P.kwargs) -> SearchResult:
        return prepare(*given, **options).wait()

    return _described(search, prepare)


def coroutine(prepare: Callable[P, Run]) -> Callable[P, Coroutine[Any, Any, SearchResult]]:
    async def search(*given: P.args, **options: P.kwargs) -> SearchResult:
        return await prepare(*given, **options).wait_async()

    return _described(search, prepare)


def _described(search: Callable[P, T], prepare: Callable[P, Run]) -> Callable[P, T]:
    vars(search)["__signature__"] = inspect.signature(prepare).replace(return_annotation="SearchResult")
    return functools.update_wrapper(search, prepare)
