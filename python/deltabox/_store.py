"""Opening, measuring, cleaning and closing a store."""

from __future__ import annotations

import atexit
import os
from pathlib import Path
from typing import TYPE_CHECKING

from . import _arguments as arguments
from . import _convert as convert
from . import _images as images
from ._arguments import Size, StrPath
from ._images import Image
from ._lifetime import Handle, free_quietly
from ._methods import blocking
from ._raw import api
from ._raw.call import Call
from ._raw.library import HELPER
from ._results import StoreStats, StoreUsage

if TYPE_CHECKING:
    from typing_extensions import Self

_open_stores: set[int] = set()


class Directory(Handle):
    """The part of `Store` that gives no checkpoints and no sandboxes."""

    path: Path

    def __init__(self, path: StrPath | None = None, *, memory: Size | None = None, spares: bool = True) -> None:
        if not isinstance(spares, bool):
            raise arguments.wrong_type("spares", "bool", spares)
        options = api.StoreOptions(
            path=None if path is None else arguments.host_path("path", path),
            memory=0 if memory is None else arguments.size("memory", memory, lowest=0) or api.NO_MEMORY,
            no_spares=not spares,
            helper=bytes(HELPER),  # a forked child's copy of the library has nothing beside it
        )
        opened = api.store_open(options).wait()
        self._handle, self.path = opened.store, Path(os.fsdecode(opened.name))
        _open_stores.add(self._handle)

    def __repr__(self) -> str:
        return f"Store({str(self.path)!r})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if not self._inherited:
            self.close()

    @blocking
    def gc(self) -> Call[int]:
        """Frees now what nothing needs on disk, as the background would. Gives the bytes freed."""
        return api.store_gc(self._handle)

    @blocking
    def usage(self) -> Call[StoreUsage]:
        """Measures what is on disk, and finds damaged records."""
        return api.store_usage(self._handle).then(convert.usage)

    @blocking
    def remove_damaged(self, id: str) -> Call[None]:
        """Removes a record that `usage()` lists as damaged."""
        return api.store_remove_damaged(self._handle, arguments.nonempty("id", id))

    @blocking
    def images(self) -> Call[list[Image]]:
        """The container images that are unpacked here, oldest first."""
        return api.store_images(self._handle).then(images.from_raw)

    @blocking
    def remove_image(self, id_or_source: Image | StrPath) -> Call[Image]:
        """Removes an image, and gives it. Raises Conflict if a running program or a persisted checkpoint needs it."""
        call = api.image_remove(self._handle, images.source_of(id_or_source))
        return call.then(lambda removed: images.from_raw(removed)[0])

    def stats(self) -> StoreStats:
        return StoreStats(**api.store_stats(self._handle)._asdict())

    @blocking
    def settle(self) -> Call[None]:
        """Waits until spares are built, and what was closed or released is gone."""
        return api.store_settle(self._handle)

    def close(self) -> None:
        """Ends this program's sandboxes and checkpoints in the store, as exit does. Persisted ones stay on disk."""
        if self._handle in _open_stores:
            _close_store(self._handle)


def _close_store(handle: int) -> None:
    api.store_close(handle).wait()
    _open_stores.discard(handle)


@atexit.register
def _close_all() -> None:
    for handle in list(_open_stores):
        free_quietly(_close_store, handle)
