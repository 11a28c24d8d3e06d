"""The searches as coroutines. `async` functions run on the caller's loop, and cancelling acts as Ctrl-C does."""

from . import _searches

__all__ = ["best_of_n", "mcts"]

mcts = _searches.coroutine(_searches.mcts)
best_of_n = _searches.coroutine(_searches.best_of_n)
