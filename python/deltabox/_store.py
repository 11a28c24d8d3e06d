"""The directory that holds sandboxes' files, and the checkpoints in it."""

from __future__ import annotations

import atexit
import contextlib
import os
import stat
from pathlib import Path
from typing import TYPE_CHECKING

from . import _arguments as arguments
from . import _images
from ._arguments import Size, StrPath
from ._checkpoint import Checkpoint
from ._errors import CheckpointNotFound, HostUnsupported
from ._images import Image
from ._lifetime import Handle, free_quietly
from ._raw import engine
from ._raw.library import in_forked_child, library
from ._results import OnProgress, StoreStats, StoreUsage

if TYPE_CHECKING:
    from ._sandbox import Sandbox

_open_stores: set[int] = set()


class Store(Handle):
    """Where sandboxes keep their files and checkpoints. Within a program, one directory is one store.

    `path` defaults to $DELTABOX_HOME, else to deltabox in the XDG state directory. `memory` is the budget for
    warm checkpoints and for spares, the clones made ahead of time so that a rollback only has to wake one.
    Beyond it, the least recently used checkpoints go to disk. `spares=False` builds none until the store is closed.
    """

    path: Path

    def __init__(self, path: StrPath | None = None, *, memory: Size | None = None, spares: bool = True) -> None:
        budget = None if memory is None else arguments.size("memory", memory, lowest=0)
        if not isinstance(spares, bool):
            raise arguments.wrong_type("spares", "bool", spares)
        library()  # on another system, say so before looking for a directory
        directory = arguments.host_path("path", default_path() if path is None else path)
        self._handle, name = engine.open_store(directory, budget, spares).wait()
        self.path = Path(name)
        _open_stores.add(self._handle)

    def __repr__(self) -> str:
        return f"Store({str(self.path)!r})"

    def _repr_mimebundle_(self, **options: object) -> dict[str, str]:
        from ._display.checkpoints import draw_checkpoints  # which imports this module

        return draw_checkpoints(self)

    def __enter__(self) -> Store:
        return self

    def __exit__(self, *exception: object) -> None:
        if not in_forked_child():
            self.close()

    @property
    def aio(self) -> AsyncStore:
        """The calls that can take long, as coroutines."""
        return AsyncStore(self)

    def get(self, id_or_name: str) -> Checkpoint:
        """The checkpoint with that id, or else the newest with that name: this program's first, then persisted."""
        return Checkpoint(self, engine.find_checkpoint(self._handle, 0, id_or_name))

    def checkpoints(self) -> list[Checkpoint]:
        """This program's and the persisted ones, oldest first."""
        found = []
        for handle in engine.store_checkpoints(self._handle):
            with contextlib.suppress(CheckpointNotFound):  # another thread has just released it
                found.append(Checkpoint(self, engine.describe_checkpoint(handle)))
        return found

    def load(self, path: StrPath, *, on_progress: OnProgress | None = None) -> Checkpoint:
        """The checkpoint that `Checkpoint.save` wrote to a file. It keeps its id and name, and is not persisted."""
        return Checkpoint(self, engine.load(self._handle, path, on_progress).wait())

    def gc(self) -> int:
        """Frees now what nothing needs on disk, as the background would. Gives the bytes freed."""
        return engine.collect_store(self._handle).wait()

    def usage(self) -> StoreUsage:
        """Measures what is on disk, and finds damaged records."""
        return engine.store_usage(self._handle).wait()

    def remove_damaged(self, id: str) -> None:
        """Removes a record that `usage()` lists as damaged."""
        engine.remove_damaged(self._handle, id).wait()

    def images(self) -> list[Image]:
        """The container images that are unpacked here, oldest first."""
        return _images.listed(self)

    def remove_image(self, id_or_source: Image | StrPath) -> Image:
        """Removes an image, and gives it. Raises Conflict if a running program or a persisted checkpoint needs it."""
        return _images.remove(id_or_source, self)

    def stats(self) -> StoreStats:
        return engine.store_stats(self._handle)

    def settle(self) -> None:
        """Waits until spares are built, and what was closed or released is gone."""
        engine.settle_store(self._handle).wait()

    def close(self) -> None:
        """Ends this program's sandboxes and checkpoints in the store, as exit does. Persisted ones stay on disk."""
        if self._handle in _open_stores:
            _close(self._handle)

    def _sandboxes(self, handles: list[int]) -> list[Sandbox]:
        from ._sandbox import Sandbox  # which imports this module

        return [Sandbox.__new__(Sandbox)._adopt(self, handle) for handle in handles]


class AsyncStore:
    """See `Store` for each call."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._handle = store._handle

    async def load(self, path: StrPath, *, on_progress: OnProgress | None = None) -> Checkpoint:
        return Checkpoint(self._store, await engine.load(self._handle, path, on_progress).wait_async())

    async def gc(self) -> int:
        return await engine.collect_store(self._handle).wait_async()

    async def usage(self) -> StoreUsage:
        return await engine.store_usage(self._handle).wait_async()

    async def remove_damaged(self, id: str) -> None:
        await engine.remove_damaged(self._handle, id).wait_async()

    async def settle(self) -> None:
        await engine.settle_store(self._handle).wait_async()


def load(path: StrPath, *, store: Store | StrPath | None = None, on_progress: OnProgress | None = None) -> Checkpoint:
    """The checkpoint that `Checkpoint.save` wrote to a file, here or on a machine with the same base and CPU."""
    arguments.path("path", path)  # before a store is made for it
    return as_store(store).load(path, on_progress=on_progress)


def as_store(store: Store | StrPath | None) -> Store:
    if isinstance(store, Store):
        return store
    if store is not None:
        arguments.path("store", store)
    return Store(store)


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
