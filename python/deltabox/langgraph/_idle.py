"""Sandboxes that run on between two nodes, for a while."""

from __future__ import annotations

import threading
import time
from collections.abc import Hashable
from typing import NamedTuple

from .._sandbox import Sandbox


class Parked(NamedTuple):
    box: Sandbox
    checkpoint: str
    """The id of the checkpoint that it has run on from."""
    deadline: float


class IdleSandboxes:
    def __init__(self, timeout: float, most: int) -> None:
        self._timeout = timeout
        self._most = most
        self._changed = threading.Condition()
        self._parked: dict[Hashable, Parked] = {}  # oldest first
        self._watched = False

    def take(self, key: Hashable) -> Parked | None:
        with self._changed:
            return self._parked.pop(key, None)

    def park(self, key: Hashable, box: Sandbox, checkpoint: str) -> None:
        with self._changed:
            self.close(key)
            self._parked[key] = Parked(box, checkpoint, time.monotonic() + self._timeout)
            if len(self._parked) > self._most:
                self.close(next(iter(self._parked)))
            if not self._watched:
                threading.Thread(target=self._watch, name="deltabox-idle", daemon=True).start()
                self._watched = True

    def close(self, key: Hashable) -> None:
        if parked := self.take(key):
            parked.box.close()

    def close_all(self) -> None:
        with self._changed:
            for key in list(self._parked):
                self.close(key)
            self._changed.notify()

    def _watch(self) -> None:
        with self._changed:
            try:
                while self._parked:
                    key = next(iter(self._parked))
                    if (left := self._parked[key].deadline - time.monotonic()) > 0:
                        self._changed.wait(min(left, threading.TIMEOUT_MAX))
                    else:
                        self.close(key)
            finally:
                self._watched = False
