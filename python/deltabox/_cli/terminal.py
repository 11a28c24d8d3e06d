"""Tables, and a line of progress."""

from __future__ import annotations

import shutil
import sys
import threading
import time
from collections.abc import Collection, Sequence

from .._display.text import size

_QUIET_SECONDS = 0.3  # work that is over sooner shows no progress
_REDRAW_SECONDS = 0.1
_CLEAR_LINE = "\r\x1b[K"


def table(rows: Sequence[Sequence[str]], *, numeric: Collection[int]) -> list[str]:
    """The columns whose indexes are in `numeric` are aligned to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    aligners = [str.rjust if index in numeric else str.ljust for index in range(len(widths))]
    return [
        "  ".join(align(cell, width) for align, cell, width in zip(aligners, row, widths, strict=True)).rstrip(" ")
        for row in rows
    ]


class Progress:
    """While its block runs, shows on a terminal's standard error how far the work has come. It leaves no trace."""

    def __init__(self, activity: str) -> None:
        self._activity = activity
        self._counts = (0, 0)
        self._ended = threading.Event()
        self._drawer = threading.Thread(target=self._draw, daemon=True)

    def __enter__(self) -> Progress:
        if sys.stderr and sys.stderr.isatty():
            self._drawer.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._ended.set()
        if self._drawer.is_alive():
            self._drawer.join()

    def update(self, done: int, total: int) -> None:
        self._counts = (done, total)

    def _draw(self) -> None:
        start = time.monotonic()
        if self._ended.wait(_QUIET_SECONDS):
            return
        while not self._ended.is_set():
            line = f"{self._activity}: {self._amount()}{time.monotonic() - start:.0f} s"
            # A line that wraps cannot be cleared.
            print(_CLEAR_LINE + line[: shutil.get_terminal_size().columns - 1], end="", file=sys.stderr, flush=True)
            self._ended.wait(_REDRAW_SECONDS)
        print(_CLEAR_LINE, end="", file=sys.stderr, flush=True)

    def _amount(self) -> str:
        done, total = self._counts
        if total:
            return f"{min(done / total, 1):.0%} of {size(total)}, "
        return f"{size(done)}, " if done else ""
