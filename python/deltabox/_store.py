"""The directory that holds sandboxes' files, and the checkpoints in it."""

from __future__ import annotations

import atexit
import contextlib
import os
import stat
from pathlib import Path
from typing import TYPE_CHECKING

from . import _arguments as arguments
from ._arguments import Size, StrPath
from ._checkpoint import Checkpoint
from ._errors import CheckpointNotFound, HostUnsupported
from ._lifetime import Handle, free_quietly
from ._raw import engine
from ._raw.library import in_forked_child, library
from ._results import StoreStats

if TYPE_CHECKING:
    from ._sandbox import Sandbox

_open_stores: set[int] = set()


class Store(Handle):
    """Where sandboxes keep their files and checkpoints. Within a program, one directory is one store.

    `path` defaults to $DELTABOX_HOME, else to deltabox in the XDG state directory. `memory` is the budget for
    spares, the clones made ahead of time so that a rollback only has to wake one; 0 turns them off.
    """

    path: Path

    def __init__(self, path: StrPath | None = None, *, memory: Size | None = None) -> None:
        budget = None if memory is None else arguments.size("memory", memory, lowest=0)
        library()  # on another system, say so before looking for a directory
        directory = arguments.host_path("path", default_path() if path is None else path)
        self._handle, name = engine.open_store(directory, budget).wait()
        self.path = Path(name)
        _open_stores.add(self._handle)

    def __repr__(self) -> str:
        return f"Store({str(self.path)!r})"

    def __enter__(self) -> Store:
        return self

    def __exit__(self, *exception: object) -> None:
        if not in_forked_child():
            self.close()

    def get(self, id_or_name: str) -> Checkpoint:
        """The checkpoint with that id, or else the newest with that name."""
        return Checkpoint(self, engine.find_checkpoint(self._handle, 0, id_or_name))

    def checkpoints(self) -> list[Checkpoint]:
        """Those that have not been released, oldest first."""
        found = []
        for handle in engine.store_checkpoints(self._handle):
            with contextlib.suppress(CheckpointNotFound):  # another thread has just released it
                found.append(Checkpoint(self, engine.describe_checkpoint(handle)))
        return found

    def stats(self) -> StoreStats:
        return engine.store_stats(self._handle)

    def settle(self) -> None:
        """Waits until spares are built, and what was closed or released is gone."""
        engine.settle_store(self._handle).wait()

    def close(self) -> None:
        """Ends this program's sandboxes and checkpoints in the store, and removes their files. Exit does so too."""
        if self._handle in _open_stores:
            _close(self._handle)

    def _sandboxes(self, handles: list[int]) -> list[Sandbox]:
        from ._sandbox import Sandbox  # which imports this module

        return [Sandbox.__new__(Sandbox)._adopt(self, handle) for handle in handles]


def _close(handle: int) -> None:
    call = engine.close_store(handle)
    _open_stores.discard(handle)
    call.wait()


@atexit.register
def _close_all() -> None:
    for handle in list(_open_stores):
        free_quietly(_close, handle)


def default_path() -> str:
    """Read here because the engine sees only the environment that the process had when it was loaded."""
    if chosen := os.environ.get("DELTABOX_HOME"):
        return chosen
    state = os.environ.get("XDG_STATE_HOME", "")
    if not os.path.isabs(state):
        state = os.path.expanduser("~/.local/state")
    path = os.path.join(state, "deltabox")
    return path if os.path.isabs(path) and _can_make(path) else _path_without_home()


def _can_make(path: str) -> bool:
    while not os.path.exists(path):
        path = os.path.dirname(path)
    return os.access(path, os.W_OK | os.X_OK, effective_ids=True)


def _path_without_home() -> str:
    """Service accounts often have no home. Anyone can make a name in /var/tmp, so check whose it is."""
    path = f"/var/tmp/deltabox-{os.geteuid()}"
    try:
        with contextlib.suppress(FileExistsError):
            os.mkdir(path, 0o700)
        found = os.lstat(path)
    except OSError as error:
        raise HostUnsupported(f"there is no place for the store ({error}): set DELTABOX_HOME") from None
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid() or found.st_mode & 0o077:
        raise HostUnsupported(f"{path} is not this user's private directory: set DELTABOX_HOME")
    return path
