"""Container images in a store. The program deltabox-image does the work."""

from __future__ import annotations

import contextlib
import dataclasses
import datetime
import os
from typing import TYPE_CHECKING, Any

from . import _arguments as arguments
from ._arguments import StrPath
from ._programs import StatusLine, ask
from ._raw.library import NATIVE
from ._results import OnProgress

if TYPE_CHECKING:
    from ._store import Store

PROGRAM = NATIVE / "deltabox-image"


@dataclasses.dataclass(frozen=True)
class Image:
    """An image that is unpacked in a store. Two are equal if their ids are."""

    id: str
    """64 hexadecimal digits, the same on every machine."""
    source: str = dataclasses.field(compare=False)
    """The reference or absolute path that it was first unpacked from."""
    names: tuple[str, ...] = dataclasses.field(compare=False)
    """The references and paths that gave it when they were last read."""
    bytes: int = dataclasses.field(compare=False)
    """What it takes on disk."""
    created: datetime.datetime = dataclasses.field(compare=False)
    """When it was unpacked."""
    env: tuple[str, ...] = dataclasses.field(compare=False, repr=False)
    """Each is NAME=VALUE."""
    working_dir: str | None = dataclasses.field(compare=False, repr=False)
    user: str | None = dataclasses.field(compare=False, repr=False)


def pull(
    image: Image | StrPath, *, store: Store | StrPath | None = None, on_progress: OnProgress | None = None
) -> Image:
    """Reads a registry reference, an archive or a directory anew, and unpacks it unless the store has that image."""
    from ._store import as_store  # which imports this module

    name = _name(image)  # before a store is made for it
    if on_progress is not None and not callable(on_progress):
        raise arguments.wrong_type("on_progress", "callable", on_progress)
    return _image(_run(as_store(store), "pull", name, on_progress=on_progress))


def resolve(image: Image | StrPath, store: Store) -> str:
    """The id of an image that is then in the store. A reference that was pulled before needs no network."""
    name = _name(image)
    with contextlib.closing(StatusLine()) as line:

        def show(done: int, total: int) -> None:
            line.show(f"Unpacking the image: {done / max(total, 1):.0%} of {total / 2**20:.1f} MiB")

        return str(_run(store, "resolve", name, on_progress=show))


def listed(store: Store) -> list[Image]:
    return [_image(entry) for entry in _run(store, "list") or ()]


def remove(image: Image | StrPath, store: Store) -> Image:
    return _image(_run(store, "remove", _name(image)))


def _name(image: Image | StrPath) -> bytes:
    if isinstance(image, Image):
        return arguments.label("image", image.id)
    if isinstance(image, str):
        return arguments.path("image", image)
    if isinstance(image, os.PathLike):
        return arguments.host_path("image", image)
    raise arguments.wrong_type("image", "a reference, a path, an Image or an id", image)


def _image(entry: dict[str, Any]) -> Image:
    # Before Python 3.11, fromisoformat takes neither nanoseconds nor "Z".
    seconds, _, fraction = entry["created"].removesuffix("Z").partition(".")
    return Image(
        id=entry["id"],
        source=entry["source"],
        names=tuple(entry["names"] or ()),
        bytes=entry["bytes"],
        created=datetime.datetime.fromisoformat(f"{seconds}.{fraction:0<6.6}+00:00"),
        env=tuple(entry.get("env", ())),
        working_dir=entry.get("working_dir"),
        user=entry.get("user"),
    )


def _run(store: Store, *command: str | bytes, on_progress: OnProgress | None = None) -> Any:
    return ask(PROGRAM, store, *command, on_progress=on_progress)
