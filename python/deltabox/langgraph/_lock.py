"""A fair lock that threads and coroutines can both wait for."""

from __future__ import annotations

import threading
from concurrent.futures import Future


class FairLock:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._queue: list[Future[None]] = []

    def request(self, ticket: Future[None]) -> None:
        """The ticket is done when it has the lock."""
        with self._lock:
            self._queue.append(ticket)
            self._grant_next()

    def release(self, ticket: Future[None]) -> None:
        """Gives up the lock, or the wait for it."""
        with self._lock:
            if ticket in self._queue:
                self._queue.remove(ticket)
                self._grant_next()

    def _grant_next(self) -> None:
        if self._queue and not self._queue[0].done():
            self._queue[0].set_result(None)
