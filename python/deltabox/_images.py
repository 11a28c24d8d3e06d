"""Container images in a store, and the bases of microVMs that are built from them or from the host."""

from __future__ import annotations

import contextlib
import dataclasses
import datetime
import os

from . import _arguments as arguments
from ._arguments import StrPath
from ._convert import instant
from ._display.status import StatusLine
from ._lifetime import Handle
from ._raw import api
from ._results import OnProgress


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
    """What it takes on disk. A layer that several images share counts for the oldest."""
    created: datetime.datetime = dataclasses.field(compare=False)
    """When it was unpacked."""
    env: tuple[str, ...] = dataclasses.field(compare=False, repr=False)
    """Each is NAME=VALUE."""
    working_dir: str | None = dataclasses.field(compare=False, repr=False)
    user: str | None = dataclasses.field(compare=False, repr=False)


def pull(source: bytes, store: Handle, on_progress: OnProgress | None) -> Image:
    begun = False

    def report(done: int, total: int) -> None:
        nonlocal begun
        if on_progress and total:  # until then, nothing is being unpacked
            if done and not begun:
                on_progress(0, total)
            begun = True
            on_progress(done, total)

    return from_raw(api.image_pull(store._handle, source).reporting(report).clearing_up().wait())[0]


def resolve(image: Image | StrPath, store: Handle) -> str:
    """The id of an image that is then in the store. A reference that was pulled before needs no network."""
    source = source_of(image)
    with contextlib.closing(StatusLine()) as line:

        def show(done: int, total: int) -> None:
            if total:
                line.show(f"Unpacking the image: {done / total:.0%} of {total / 2**20:.1f} MiB")

        return api.image_resolve(store._handle, source).reporting(show).clearing_up().wait().decode()


def base_for(store: Handle, options: api.BaseOptions) -> str:
    """The name of a microVM's read-only disk. It is built if it is missing."""
    with contextlib.closing(StatusLine()) as line:

        def show(done: int, total: int) -> None:
            if done:
                line.show(f"Building the microVM's disk: {done >> 20} MiB")

        return api.microvm_base(store._handle, options).reporting(show).clearing_up().wait().decode()


def source_of(image: Image | StrPath) -> bytes:
    if isinstance(image, Image):
        return arguments.nonempty("image", image.id)
    if isinstance(image, str):
        return arguments.path("image", image)
    if isinstance(image, os.PathLike):
        return arguments.host_path("image", image)
    raise arguments.wrong_type("image", "a reference, a path, an Image or an id", image)


def from_raw(images: list[api.Image]) -> list[Image]:
    return [
        Image(
            id=raw.id.decode(),
            source=os.fsdecode(raw.source),
            names=tuple(map(os.fsdecode, raw.names)),
            bytes=raw.bytes,
            created=instant(raw.created_ns),
            env=tuple(map(os.fsdecode, raw.env)),
            working_dir=None if raw.working_dir is None else os.fsdecode(raw.working_dir),
            user=None if raw.user is None else os.fsdecode(raw.user),
        )
        for raw in images
    ]
