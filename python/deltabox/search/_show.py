"""Shows the progress of a search, on a terminal or in a notebook."""

from __future__ import annotations

import contextlib
import shutil
import sys
import time
from typing import Any

from .. import _arguments as arguments
from ._tree import SearchResult, draw

_KEPT = "deltabox.search.interrupted() gives the tree so far."
_REDRAW_SECONDS = 0.5
_DRAWING_SHARE = 0.1  # of the time, at most


class Progress:
    """Shows nothing."""

    def __init__(self) -> None:
        self._began = self._due = time.monotonic()

    def update(self, tree: SearchResult) -> None:
        now = time.monotonic()
        if now >= self._due:
            self._show(tree, f"Searching for {now - self._began:.0f} s: {tree._summary()}")
            self._due = now + max(_REDRAW_SECONDS, (time.monotonic() - now) / _DRAWING_SHARE)

    def finish(self, tree: SearchResult) -> None:
        pass

    def _show(self, tree: SearchResult, line: str) -> None:
        pass


class _Line(Progress):
    """One line on standard error, which a terminal has rewritten in place."""

    def __init__(self) -> None:
        super().__init__()
        self._in_place = _is_terminal()
        self._last = ""

    def finish(self, tree: SearchResult) -> None:
        self._write(f"Search: {tree._summary()}\n" + (f"{_KEPT}\n" if tree.ended == "interrupted" else ""))

    def _show(self, tree: SearchResult, line: str) -> None:
        if self._in_place:
            self._write(line[: shutil.get_terminal_size().columns - 1])  # a line that wraps cannot be cleared
        elif tree._summary() != self._last:
            self._last = tree._summary()
            self._write(line + "\n")

    def _write(self, text: str) -> None:
        with contextlib.suppress(OSError, ValueError):  # a log that has closed must not cost the search
            print("\r\x1b[K" * self._in_place + text, end="", file=sys.stderr, flush=True)


class _Cell(Progress):
    """The tree as it grows. At the end a line is left, since the result draws itself."""

    def __init__(self) -> None:
        super().__init__()
        self._handle: Any = None

    def finish(self, tree: SearchResult) -> None:
        if tree.ended == "interrupted":
            self._publish(draw(tree, heading=f"Stopped. {_KEPT}") | {"text/plain": _KEPT})
        else:
            self._publish({"text/plain": f"Searched for {time.monotonic() - self._began:.1f} s."})

    def _show(self, tree: SearchResult, line: str) -> None:
        self._publish({"text/html": draw(tree, heading=line, brief=True)["text/html"], "text/plain": line})

    def _publish(self, bundle: dict[str, str]) -> None:
        if self._handle:
            self._handle.update(bundle, raw=True)
        else:
            self._handle = sys.modules["IPython"].display.display(bundle, raw=True, display_id=True)


def progress_for(wanted: bool | None) -> Progress:
    if wanted is not None and not isinstance(wanted, bool):
        raise arguments.wrong_type("progress", "bool or None", wanted)
    if wanted is False:
        return Progress()
    if "IPython.display" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel"):
        return _Cell()
    return _Line() if wanted or _is_terminal() else Progress()


def _is_terminal() -> bool:
    with contextlib.suppress(AttributeError, ValueError):  # absent or closed
        return sys.stderr.isatty()
    return False
