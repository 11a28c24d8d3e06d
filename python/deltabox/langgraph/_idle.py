"""Sandboxes that run on between two nodes, for a while."""

from __future__ import annotations

import threading
import time
from collections.abc import Hashable
from typing import NamedTuple

from .._sandbox import Sandbox


class IdleSandbox(NamedTuple):
    box: Sandbox
    checkpoint: str
    """The id of the checkpoint that it has run on from."""
    deadline: float


class IdleSandboxes:
    def __init__(self, timeout: float, most: int) -> None:
        self._timeout = timeout
        self._most = most
        self._changed = threading.Condition()
        self._idle: dict[Hashable, IdleSandbox] = {}  # oldest first
        self._watched = False

    def take(self, key: Hashable) -> IdleSandbox | None:
        with self._changed:
            return self._idle.pop(key, None)

    def add(self, key: Hashable, box: Sandbox, checkpoint: str) -> None:
        with self._changed:
            self.close(key)
            self._idle[key] = IdleSandbox(box, checkpoint, time.monotonic() + self._timeout)
            if len(self._idle) > self._most:
                self.close(next(iter(self._idle)))
            if not self._watched:
                threading.Thread(target=self._watch, name="deltabox-idle", daemon=True).start()
                self._watched = True

    def close(self, key: Hashable) -> None:
        if idle := self.take(key):
            idle.box.close()

    def close_all(self) -> None:
        with self._changed:
            for key in list(self._idle):
                self.close(key)
            self._changed.notify()

    def _watch(self) -> None:
        with self._changed:
            try:
                while self._idle:
                    key = next(iter(self._idle))
                    if (left := self._idle[key].deadline - time.monotonic()) > 0:
                        self._changed.wait(min(left, threading.TIMEOUT_MAX))
                    else:
                        self.close(key)
            finally:
                self._watched = False
