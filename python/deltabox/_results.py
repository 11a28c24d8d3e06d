"""The plain values that calls give."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from ._display import output as show
from ._display.markup import block, remark


class Output(str):
    """A piece of text as it comes, for `on_output`. `stream` says where it was written."""

    stream: Literal["stdout", "stderr"]


Limit = Literal["memory", "pids", "disk"]
OnOutput = Callable[[Output], object]
OnProgress = Callable[[int, int], object]
"""Gets the bytes moved so far, and the total, which is 0 while it is unknown."""


@dataclass(frozen=True)
class Result:
    """How a command ended. In the text, bytes that are not UTF-8 become U+FFFD."""

    stdout: str
    stderr: str
    exit_code: int
    """Minus the signal's number, if one killed it."""
    timed_out: bool
    truncated: bool
    """The middle of a long output was dropped."""
    stdout_bytes: bytes = field(default=b"", repr=False)
    stderr_bytes: bytes = field(default=b"", repr=False)
    exceeded: Limit | None = None
    """A limit that the sandbox ran into during the call."""
    running: bool = False
    """The shell could not be stopped after the timeout. Until it can, `shell` raises InterpreterBusy."""

    @property
    def ok(self) -> bool:
        return self.exit_code == 0 and not self.timed_out and self.exceeded is None

    def _repr_html_(self) -> str:
        remarks = remark(f"Exit code {self.exit_code}") + show.remarks(self.timed_out, self.truncated, self.exceeded)
        return block(show.streams(self.stdout, self.stderr) + remarks)


@dataclass(frozen=True)
class ExecutionError:
    """The exception that ended some code. `name` is "InterpreterDied" if the interpreter itself ended."""

    name: str
    value: str
    traceback: str


@dataclass(frozen=True, repr=False)
class Display:
    """One displayed object, in each format that it offers."""

    data: dict[str, str | bytes]
    """By MIME type. Bitmaps and PDF are bytes, the rest is text."""
    is_value: bool
    """It is the value of the last expression."""

    def __repr__(self) -> str:
        return f"<Display {', '.join(self.data)}>"

    def _repr_mimebundle_(self, **options: object) -> dict[str, str]:
        return show.bundle(show.displayed(self.data), [self.data])

    @property
    def png(self) -> bytes | None:
        return self._bytes("image/png")

    @property
    def jpeg(self) -> bytes | None:
        return self._bytes("image/jpeg")

    @property
    def text(self) -> str | None:
        return self._text("text/plain")

    @property
    def html(self) -> str | None:
        return self._text("text/html")

    @property
    def markdown(self) -> str | None:
        return self._text("text/markdown")

    @property
    def latex(self) -> str | None:
        return self._text("text/latex")

    @property
    def svg(self) -> str | None:
        return self._text("image/svg+xml")

    @property
    def json(self) -> Any:
        serialised = self.data.get("application/json")
        return None if serialised is None else json.loads(serialised)

    def _bytes(self, mime: str) -> bytes | None:
        value = self.data.get(mime)
        return value if isinstance(value, bytes) else None

    def _text(self, mime: str) -> str | None:
        value = self.data.get(mime)
        return value if isinstance(value, str) else None


@dataclass(frozen=True)
class Execution:
    """What a piece of Python did."""

    text: str | None
    """The repr of the last expression, unless that was None or the code ended with a statement."""
    stdout: str
    stderr: str
    error: ExecutionError | None
    results: list[Display]
    timed_out: bool
    truncated: bool
    exceeded: Limit | None = None
    """A limit that the sandbox ran into during the call."""
    running: bool = False
    """The code did not stop at its timeout. Until it ends, `run_code` raises InterpreterBusy."""

    @property
    def ok(self) -> bool:
        return self.error is None and not self.timed_out and self.exceeded is None

    def _repr_mimebundle_(self, **options: object) -> dict[str, str]:
        displays = [shown.data for shown in self.results]
        parts = [show.streams(self.stdout, self.stderr), *map(show.displayed, displays)]
        if self.text is not None and not any(shown.is_value for shown in self.results):
            parts.append(show.printed(self.text))
        if self.error:
            parts.append(show.printed(self.error.traceback or f"{self.error.name}: {self.error.value}", alarm=True))
        return show.bundle("".join(parts) + show.remarks(self.timed_out, self.truncated, self.exceeded), displays)


@dataclass(frozen=True)
class ProcessInfo:
    """One process, with the numbers that it has inside the sandbox."""

    pid: int
    ppid: int
    command: str


@dataclass(frozen=True)
class StoreStats:
    """What this program holds in a store. A hit is a rollback or a fork that found a spare ready."""

    sandboxes: int
    checkpoints: int
    memory_budget: int
    """For `warm_bytes`, `cold_bytes` and `spare_bytes` together."""
    warm: int
    """Checkpoints that are in memory."""
    warm_bytes: int
    evictions: int
    cold_restores: int
    lightweight: int
    """Checkpoints that found nothing changed, and share the one before."""
    spares: int
    spare_bytes: int
    spare_hits: int
    spare_misses: int
    cold_bytes: int = 0
    """The memory that keeps track of what is on disk."""


@dataclass(frozen=True)
class CheckpointSize:
    """What one checkpoint takes on disk."""

    bytes: int
    """All that it needs."""
    own_bytes: int
    """What no other checkpoint needs."""


@dataclass(frozen=True)
class StoreUsage:
    """What a store holds on disk. Both dictionaries are by id."""

    bytes: int
    checkpoints: dict[str, CheckpointSize]
    damaged: dict[str, str]
    """Persisted checkpoints whose records cannot be read, and why."""
