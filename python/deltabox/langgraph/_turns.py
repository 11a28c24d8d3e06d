"""A fair lock that threads and coroutines can both wait for."""

from __future__ import annotations

import threading
import weakref
from concurrent.futures import Future


class Turns:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._queue: list[Future[None]] = []

    def join(self, ticket: Future[None]) -> None:
        """The ticket is done when its turn has come."""
        with self._lock:
            self._queue.append(ticket)
            self._call_next()

    def leave(self, ticket: Future[None]) -> None:
        """Ends its turn, or its wait."""
        with self._lock:
            if ticket in self._queue:
                self._queue.remove(ticket)
                self._call_next()

    def _call_next(self) -> None:
        if self._queue and not self._queue[0].done():
            self._queue[0].set_result(None)


_of_runs: weakref.WeakKeyDictionary[object, Turns] = weakref.WeakKeyDictionary()
_of_runs_lock = threading.Lock()


def turns_of(run: object) -> Turns:
    with _of_runs_lock:
        return _of_runs.setdefault(run, Turns())
