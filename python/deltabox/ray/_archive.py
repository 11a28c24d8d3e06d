"""A checkpoint's archive in Ray's object store, with the image, network rules and mounts that it does not give."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import tempfile
import uuid
from collections.abc import Iterator, Mapping

import ray

from .._arguments import StrPath
from .._errors import HostUnsupported
from .._network import Network
from .._sandbox import Checkpoint, Store, pull

_PIECE_BYTES = 64 * 2**20  # so that no file has to fit in memory, or in the object store

Pieces = list["ray.ObjectRef[bytes]"]


@dataclasses.dataclass(frozen=True)
class SharedArchive:
    """It holds only references, so sending it moves no data. They are the driver's, and outlive any actor."""

    key: str
    checkpoint_id: str
    pieces: Pieces
    image: str | Pieces | None
    network: Network
    mounts: Mapping[str, StrPath] | None


def pack(
    checkpoint: Checkpoint, image: StrPath | None, network: Network, mounts: Mapping[str, StrPath] | None
) -> SharedArchive:
    source: str | Pieces | None = None
    if image is not None:
        if os.path.isfile(image):
            source = _put(image)
        else:
            source = os.path.abspath(image) if os.path.isdir(image) else os.fspath(image)
    with tempfile.TemporaryDirectory(prefix="deltabox-") as directory:
        checkpoint.save(path := os.path.join(directory, "archive"))
        return SharedArchive(uuid.uuid4().hex, checkpoint.id, _put(path), source, network, mounts)


def unpack(archive: SharedArchive, store: Store) -> Checkpoint:
    """The image is fetched only if the archive does not load without it. Any other fault then comes again."""
    with _as_file(archive.pieces) as path:
        try:
            return store.load(path)
        except HostUnsupported as error:
            if archive.image is None:
                raise HostUnsupported(f"{error}. If it is on an image, give Pool.share() that `image`") from None
        if isinstance(archive.image, str):
            pull(archive.image, store=store)
        else:
            with _as_file(archive.image) as image:
                pull(image, store=store)
        return store.load(path)


def _put(path: StrPath) -> Pieces:
    with open(path, "rb") as file:
        return [ray.put(piece) for piece in iter(lambda: file.read(_PIECE_BYTES), b"")]


@contextlib.contextmanager
def _as_file(pieces: Pieces) -> Iterator[str]:
    with tempfile.NamedTemporaryFile(prefix="deltabox-") as file:
        for piece in pieces:
            file.write(ray.get(piece))
        file.flush()
        yield file.name
