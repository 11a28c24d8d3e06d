"""One line that says how far a long step has come, where somebody is watching."""

from __future__ import annotations

import sys


def _is_watched() -> bool:
    """Whether standard error is a terminal or a notebook's cell."""
    if type(sys.stderr).__module__.startswith(("ipykernel.", "google.colab.")):
        return True
    try:
        return sys.stderr.isatty()
    except (AttributeError, ValueError):  # absent or closed
        return False


class StatusLine:
    """Uses no escape sequence, since a notebook obeys only the carriage return. It leaves no trace."""

    def __init__(self) -> None:
        self._shown = ""

    def show(self, line: str) -> None:
        if line != self._shown and _is_watched():
            self._shown = line
            print(f"\r{line}", end="", file=sys.stderr, flush=True)

    def close(self) -> None:
        if self._shown:
            print(f"\r{' ' * len(self._shown)}\r", end="", file=sys.stderr, flush=True)
