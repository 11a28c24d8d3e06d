"""A block whose effects on a sandbox are undone."""

from __future__ import annotations

import contextlib
import weakref
from typing import Any, Generic, Protocol, TypeVar

from ._errors import DeltaBoxError, SandboxClosed
from ._lifetime import Handle, free_quietly
from ._raw import api


class _Sandbox(Protocol):
    @property
    def _inherited(self) -> bool: ...
    def checkpoint(self) -> Handle: ...
    def rollback(self, checkpoint: Any) -> None: ...


Box = TypeVar("Box", bound=_Sandbox)


class Trial(Generic[Box]):
    """Not a generator: one that an interrupt left suspended would roll back whenever it was collected."""

    _before: Handle | None = None
    _undone = False

    def __init__(self, box: Box) -> None:
        self._box = box

    def __enter__(self) -> Box:
        try:
            self._before = self._box.checkpoint()
            # An interrupt can come before the first line of __exit__.
            self._last_resort = weakref.finalize(self, free_quietly, api.release, self._before._handle)
        except BaseException:
            self._release()
            raise
        return self._box

    def __exit__(self, *exception: object) -> None:
        try:
            self._undo()
        except DeltaBoxError:
            raise
        except BaseException:  # an interrupt, which must not leave the block's work in place
            self._undo()
            raise
        finally:
            self._release()

    def _undo(self) -> None:
        if not self._undone and not self._box._inherited:
            with contextlib.suppress(SandboxClosed):  # it has nothing to undo
                self._box.rollback(self._before)
            self._undone = True
            self._release()
            self._last_resort.detach()

    def _release(self) -> None:
        if self._before and not self._box._inherited:
            api.release(self._before._handle)  # twice is no error
