"""Passes the engine's log on to `logging`. It needs no thread: each call delivers what has come."""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import Any


class Log:
    def __init__(self, ffi: Any, c: Any, read: Callable[[Any], bytes]) -> None:
        self._ffi, self._c, self._read = ffi, c, read
        self._logger = logging.getLogger("deltabox")
        self._has_steps: bool | None = None
        self._levels = {
            c.DB_LOG_DEBUG: logging.DEBUG,
            c.DB_LOG_INFO: logging.INFO,
            c.DB_LOG_WARNING: logging.WARNING,
            c.DB_LOG_ERROR: logging.ERROR,
        }

    def follow_level(self) -> None:
        """Comes before each call, so that the engine keeps its steps only if they are wanted."""
        if self._logger.isEnabledFor(logging.DEBUG) is not self._has_steps:
            self.deliver()

    def deliver(self) -> None:
        c, slot = self._c, self._ffi.new("db_result **")
        self._has_steps = self._logger.isEnabledFor(logging.DEBUG)
        if error := c.db_log_read(c.DB_LOG_DEBUG if self._has_steps else c.DB_LOG_INFO, slot):
            c.db_error_free(error)  # this is a forked child, or memory has run out; its next call says so
            return
        result = slot[0]
        try:
            for index in range(result.record_count):
                self._emit(result.records[index])
        finally:
            c.db_result_free(result)

    def _emit(self, given: Any) -> None:
        logger, level = self._logger, self._levels[given.level]
        if not logger.isEnabledFor(level):
            return
        program, message = self._text(given.program), self._text(given.message)
        extra = {"program": program, "sandbox_id": self._text(given.sandbox_id) or None, "took": given.took_ns / 1e9}
        record = logger.makeRecord(logger.name, level, program, 0, "%s: %s", (program, message), None, extra=extra)
        record.created, record.msecs = given.time_ns / 1e9, given.time_ns // 10**6 % 1000
        logger.handle(record)

    def _text(self, value: Any) -> str:
        return self._read(value).decode("utf-8", "replace")
