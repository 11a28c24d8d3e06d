"""Opening, measuring, cleaning and closing a store."""

from __future__ import annotations

import atexit
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from . import _arguments as arguments
from . import _convert as convert
from . import _images as images
from ._arguments import Size, StrPath
from ._images import Image
from ._lifetime import Handle, free_quietly
from ._live import StoreSandboxes, survey
from ._methods import blocking
from ._network import Network, allowed_hosts, routes
from ._raw import api
from ._raw.call import Call
from ._raw.library import HELPER
from ._results import OnOutput, OnProgress, StoreStats, StoreUsage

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
        return api.image_remove(self._handle, images.source_of(id_or_source)).then(images.only)

    @blocking
    def save_image(self, id_or_source: Image | StrPath, path: StrPath) -> Call[None]:
        """Writes a built image to one file, which `pull` reads into any store under the same id."""
        target = arguments.host_path("path", path)
        return api.image_save(self._handle, images.source_of(id_or_source), target).clearing_up()

    @blocking
    def build(
        self,
        context: StrPath,
        *,
        dockerfile: StrPath = "Dockerfile",
        network: Network = False,
        args: Mapping[str, str] | None = None,
        target: str | None = None,
        tag: str | None = None,
        cache: bool = True,
        on_output: OnOutput | None = None,
        on_progress: OnProgress | None = None,
    ) -> Call[Image]:
        """Makes an image from a Dockerfile, whose path starts in the context.

        `on_output` gets commands' output as stdout, and the build's own lines as stderr. `on_progress` counts steps.
        """
        if not isinstance(cache, bool):
            raise arguments.wrong_type("cache", "bool", cache)
        options = api.BuildOptions(
            context=arguments.host_path("context", context),
            dockerfile=arguments.path("dockerfile", dockerfile),
            network=allowed_hosts(network),
            routes=routes(network),
            args=images.build_args(args),
            target=None if target is None else arguments.nonempty("target", target),
            tag=None if tag is None else arguments.nonempty("tag", tag),
            no_cache=not cache,
            stream=arguments.callback("on_output", on_output) is not None,
        )
        report = images.once_counted(arguments.callback("on_progress", on_progress))
        call = api.image_build(self._handle, options)
        return call.streaming(on_output).reporting(report).clearing_up().then(images.only)

    @blocking
    def clear_build_cache(self) -> Call[int]:
        """Forgets the cached steps and cache mounts of builds. Images stay. Gives the bytes freed."""
        return api.build_cache_clear(self._handle)

    @blocking
    def sandboxes(self) -> Call[StoreSandboxes]:
        """Lists and measures the live sandboxes of every program that uses the directory, as `deltabox ps` does."""
        return survey(os.fsencode(self.path))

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
