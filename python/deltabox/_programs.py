"""Runs the engine's programs that answer in lines of JSON: deltabox-image and deltabox-vm."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ._errors import Conflict, CorruptCheckpoint, DeltaBoxError, HostUnsupported, LimitExceeded
from ._raw.library import check_platform
from ._results import OnProgress

if TYPE_CHECKING:
    from ._store import Store

_CLEARING_SECONDS = 2  # what an interrupted pull has not removed by then is left to the next
# By the codes of deltabox.h.
_OS_ERROR = 13
_EXCEPTIONS: dict[int, type[Exception]] = {
    2: ValueError,
    4: HostUnsupported,
    8: CorruptCheckpoint,
    9: LimitExceeded,
    10: Conflict,
}


def ask(program: Path, store: Store, *command: str | bytes, on_progress: OnProgress | None = None) -> Any:
    """The outcome is read from the output: a host that ignores SIGCHLD gets no exit status."""
    check_platform()
    if not program.exists():
        raise HostUnsupported(f"{program} is missing. Install DeltaBox again, or run `make build` in a checkout.")
    # In its own session, so that a Ctrl-C which the host handles does not end it.
    process = subprocess.Popen(
        [program, str(os.getpid()), store.path, *command],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        start_new_session=True,
    )
    assert process.stdout
    message: dict[str, Any] = {}
    try:
        for line in process.stdout:
            message = json.loads(line)
            if "progress" not in message:
                break
            if on_progress:
                on_progress(*message["progress"])
        process.wait()
    finally:
        process.stdout.close()
        _stop(process)
    if "result" in message:
        return message["result"]
    if "error" in message:
        raise _exception(**message["error"])
    raise DeltaBoxError(f"{program.name} ended without an answer (status {process.returncode})")


def _stop(process: subprocess.Popen[bytes]) -> None:
    """Signals the group, which may hold a credential helper too."""
    for number in (signal.SIGTERM, signal.SIGKILL):
        if process.poll() is None:
            with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(process.pid, number)
                process.wait(_CLEARING_SECONDS)


def _exception(code: int, message: str, errno: int) -> Exception:
    if code == _OS_ERROR:
        return OSError(errno, message) if errno else OSError(message)
    return _EXCEPTIONS.get(code, DeltaBoxError)(message)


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
