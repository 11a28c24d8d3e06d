"""Loads the engine at its first use, and turns its errors into exceptions."""

from __future__ import annotations

import os
import platform
import sys
import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

from .. import _errors

T = TypeVar("T")

NATIVE = Path(__file__).resolve().parent.parent / "_native"
HELPER = NATIVE / "deltabox-helper"
_LIBRARY = NATIVE / "libdeltabox.so"
_HEADER = NATIVE / "deltabox.h"

_EXCEPTIONS: dict[str, type[Exception]] = {
    "DB_EINVALID_ARGUMENT": ValueError,
    "DB_EUNSUPPORTED_STATE": _errors.UnsupportedState,
    "DB_EHOST_UNSUPPORTED": _errors.HostUnsupported,
    "DB_ESANDBOX_CLOSED": _errors.SandboxClosed,
    "DB_EROLLED_BACK": _errors.RolledBack,
    "DB_ECHECKPOINT_NOT_FOUND": _errors.CheckpointNotFound,
    "DB_ECORRUPT_CHECKPOINT": _errors.CorruptCheckpoint,
    "DB_ELIMIT_EXCEEDED": _errors.LimitExceeded,
    "DB_ECONFLICT": _errors.Conflict,
    "DB_EINTERPRETER_BUSY": _errors.InterpreterBusy,
    "DB_ETOO_LARGE": _errors.TooLarge,
    # This package makes up no handles, so a stale one belonged to something that has been closed.
    "DB_ESTALE_HANDLE": _errors.SandboxClosed,
}


class Library:
    """The loaded engine: `c` has its functions and constants."""

    ffi: Any
    c: Any

    def __init__(self) -> None:
        import cffi  # these two are slow to import

        from .log import Log

        self.ffi = cffi.FFI()
        self.ffi.cdef(_declarations(_HEADER.read_text("utf-8")))
        try:
            self.c = self.ffi.dlopen(str(_LIBRARY), os.RTLD_NOW | os.RTLD_NODELETE)
        except OSError as error:
            raise _errors.HostUnsupported(f"{error}. Install DeltaBox from source on this machine.") from None
        if self.c.db_abi_version() != self.c.DB_ABI_VERSION:
            raise _errors.HostUnsupported(f"{_LIBRARY} does not match its header. Install DeltaBox again.")
        self._exceptions = {getattr(self.c, name): kind for name, kind in _EXCEPTIONS.items()}
        self.log = Log(self.ffi, self.c, self.read)

    def check(self, error: Any, filename: bytes | None = None) -> None:
        """Raises a db_error, if there is one, and frees it."""
        if not error:
            return
        code, errno = error.code, error.os_errno
        message = self.ffi.string(error.message).decode("utf-8", "backslashreplace")
        self.c.db_error_free(error)
        if code != self.c.DB_EOS:
            raise self._exceptions.get(code, _errors.DeltaBoxError)(message)
        if errno and filename:
            raise OSError(errno, os.strerror(errno), os.fsdecode(filename))
        raise OSError(errno, message) if errno else OSError(message)

    def read(self, value: Any) -> bytes:
        """Copies a db_bytes."""
        size = value.size
        return bytes(self.ffi.unpack(value.data, size)) if size else b""

    def take(self, result: Any, read: Callable[[Library, Any], T]) -> T:
        """Reads a db_result, and frees it."""
        try:
            return read(self, result)
        finally:
            self.c.db_result_free(result)


class Memory:
    """Makes the C forms of a call's arguments, and keeps them alive. None becomes NULL."""

    def __init__(self, library: Library) -> None:
        self._ffi = library.ffi
        self._held: list[Any] = []

    def sizeof(self, kind: str) -> int:
        return int(self._ffi.sizeof(kind))

    def string(self, value: bytes | None) -> Any:
        return self._ffi.NULL if value is None else self._hold(self._ffi.new("char[]", value))

    def strings(self, values: Iterable[bytes]) -> Any:
        return self._hold(self._ffi.new("char *[]", [*map(self.string, values)]))

    def buffer(self, value: bytes) -> tuple[Any, int]:
        """A db_bytes, with no copy."""
        return self._hold(self._ffi.from_buffer(value)), len(value)

    def struct(self, kind: str, write: Callable[[Memory, T], dict[str, Any]], value: T | None) -> Any:
        return self._ffi.NULL if value is None else self.array(kind, write, [value])

    def array(self, kind: str, write: Callable[[Memory, T], dict[str, Any]], values: Iterable[T]) -> Any:
        return self._hold(self._ffi.new(f"{kind}[]", [write(self, value) for value in values]))

    def _hold(self, memory: Any) -> Any:
        self._held.append(memory)
        return memory


def _declarations(header: str) -> str:
    after_mark = header.partition("BEGIN DECLARATIONS")[2].partition("\n")[2]
    return after_mark.partition("END DECLARATIONS")[0].rpartition("\n")[0]


def check_platform() -> None:
    """Raises HostUnsupported unless the native files are here and can run."""
    if sys.platform != "linux" or platform.machine() != "x86_64" or sys.maxsize < 2**32:
        raise _errors.HostUnsupported(
            f"DeltaBox needs a 64-bit Python on x86-64 Linux, and this is {sys.platform} on {platform.machine()}. "
            "Use a Linux virtual machine, or WSL2 on Windows."
        )
    for file in (_LIBRARY, HELPER, _HEADER):
        if not file.exists():
            raise _errors.HostUnsupported(
                f"{file} is missing. Install DeltaBox again on this machine, or run `make build` in a checkout."
            )


_loading = threading.Lock()
_library: Library | None = None
_owner: int | None = None  # the process in which Go's threads run


def in_forked_child() -> bool:
    return _owner is not None and _owner != os.getpid()


def library() -> Library:
    loaded = _library if _library is not None and _owner == os.getpid() else _load()
    loaded.log.follow_level()
    return loaded


def _load() -> Library:
    global _library, _owner  # noqa: PLW0603
    # Before the lock, which a thread that did not survive the fork may hold.
    if in_forked_child():
        raise _errors.HostUnsupported(
            "DeltaBox cannot be used in a child of os.fork() once the parent has used it, because the engine's "
            "threads do not survive a fork. Use multiprocessing's 'spawn' or 'forkserver' start method."
        )
    check_platform()
    _owner = os.getpid()
    with _loading:
        if _library is None:
            _library = Library()
        return _library
