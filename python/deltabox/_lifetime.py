"""Ties what the engine holds to this process and to Python objects."""

from __future__ import annotations

import contextlib
import os
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, NoReturn

from ._errors import DeltaBoxError
from ._raw.library import in_forked_child

if TYPE_CHECKING:
    from typing_extensions import Self

_DESCRIPTORS_PER_SANDBOX = 16
_DESCRIPTORS_IN_RESERVE = 384  # for spares, and for the program itself


class Handle:
    """Stands for something in this process's engine, so a copy would be a lie."""

    _handle: int
    _owner: int

    def __new__(cls, *arguments: object, **options: object) -> Self:
        made = super().__new__(cls)
        made._owner = os.getpid()
        return made

    @property
    def _inherited(self) -> bool:
        """This is a child of fork(), and the engine that has it runs in the parent."""
        return self._owner != os.getpid()

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"a {type(self).__name__} belongs to this process and cannot be pickled or copied")

    def _free_when_collected(self, free: Callable[[int], object]) -> None:
        # At exit, closing the store frees everything at once.
        weakref.finalize(self, free_quietly, free, self._handle).atexit = False


def free_quietly(free: Callable[[int], object], handle: int) -> None:
    """For finalizers, which have nobody to tell. What a forked child inherited is still its parent's."""
    if not in_forked_child():
        with contextlib.suppress(DeltaBoxError):
            free(handle)


def make_room_for(sandboxes: int) -> None:
    """Raises the soft limit on open files, but only when the pipes to that many more sandboxes would not fit."""
    import resource  # not on every system where this package imports

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == hard:
        return
    try:
        in_use = os.stat("/proc/self/fd").st_size or len(os.listdir("/proc/self/fd"))  # the size is new in Linux 6.2
    except OSError:
        in_use = soft
    needed = in_use + sandboxes * _DESCRIPTORS_PER_SANDBOX + _DESCRIPTORS_IN_RESERVE
    if needed > soft:
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(2 * needed, hard), hard))
