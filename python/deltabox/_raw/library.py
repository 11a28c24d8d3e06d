"""Loads the engine at its first use, and turns its errors into exceptions."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import platform
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from .. import _errors

T = TypeVar("T")

NATIVE = Path(__file__).resolve().parent.parent / "_native"
HELPER = NATIVE / "deltabox-helper"
_LIBRARY = NATIVE / "libdeltabox.so"
_HEADER = NATIVE / "deltabox.h"
_MFD_CLOEXEC = 1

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
    "DB_EBUILD_FAILED": _errors.BuildFailed,
    # This package makes up no handles, so a stale one belonged to something that has been closed.
    "DB_ESTALE_HANDLE": _errors.SandboxClosed,
}


class Library:
    """The loaded engine: `c` has its functions and constants."""

    ffi: Any
    c: Any

    def __init__(self, inherited: int) -> None:
        """`inherited` counts the engines that forks have left in this process, whose threads are not here."""
        import cffi  # these two are slow to import

        from .log import Log

        self.ffi = cffi.FFI()
        self.ffi.cdef(_declarations(_HEADER.read_text("utf-8")))
        try:
            with _new_copy(inherited) if inherited else contextlib.nullcontext(str(_LIBRARY)) as path:
                self.c = self.ffi.dlopen(path, os.RTLD_NOW | os.RTLD_NODELETE)
        except OSError as error:
            raise _errors.HostUnsupported(f"{error}. Install DeltaBox from source on this machine.") from None
        if self.c.db_abi_version() != self.c.DB_ABI_VERSION:
            raise _errors.HostUnsupported(f"{_LIBRARY} does not match its header. Install DeltaBox again.")
        # cffi looks each name up under a lock. A finalizer can run while that is held, so it must find all it needs.
        self.ffi.typeof("db_result **")
        for name in dir(self.c):
            getattr(self.c, name)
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


@contextlib.contextmanager
def _new_copy(number: int) -> Iterator[str]:
    """The library under a new inode and a new name. Only then does dlopen start another Go runtime."""
    import cffi

    ffi = cffi.FFI()
    ffi.cdef("int memfd_create(const char *name, unsigned flags);")  # conda's Pythons are built without os's
    libc: Any = ffi.dlopen(None)
    if (descriptor := libc.memfd_create(_LIBRARY.name.encode(), _MFD_CLOEXEC)) < 0:
        raise OSError(ffi.errno, os.strerror(ffi.errno))
    with open(descriptor, "wb") as copy, _LIBRARY.open("rb") as original:
        while os.sendfile(copy.fileno(), original.fileno(), None, 1 << 30):
            continue
        yield f"/proc/self/fd/{'./' * number}{copy.fileno()}"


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


@dataclasses.dataclass
class _Loader:
    """Go's threads do not survive a fork, so each process that is to use the engine has its own."""

    inherited: int = 0
    begun: bool = False
    library: Library | None = None
    lock: threading.Lock = dataclasses.field(default_factory=threading.Lock)

    def load(self) -> Library:
        check_platform()
        with self.lock:
            self.begun = True
            self.library = self.library or Library(self.inherited)
            return self.library


_loader = _Loader()


def _start_afresh() -> None:
    global _loader  # noqa: PLW0603
    _loader = _Loader(inherited=_loader.inherited + _loader.begun)


if hasattr(os, "register_at_fork"):  # not on every system where this package imports
    os.register_at_fork(after_in_child=_start_afresh)


def in_forked_child() -> bool:
    """Whether all that this process has of the engine is its parent's."""
    return _loader.inherited > 0 and _loader.library is None


def library() -> Library:
    loaded = _loader.library or _loader.load()
    loaded.log.follow_level()
    return loaded
