"""A checkpoint in Ray's object store, with what its archive does not hold."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import tempfile
import uuid
from collections.abc import Iterator

import ray

from .._arguments import StrPath
from .._errors import HostUnsupported
from .._network import Network
from .._sandbox import Checkpoint, Store, pull

_PIECE_BYTES = 64 * 2**20  # so that no file has to fit in memory, or in the object store

Pieces = list["ray.ObjectRef[bytes]"]


@dataclasses.dataclass(frozen=True)
class Parcel:
    """It holds only references, so sending it moves no data. They are the driver's, and outlive any actor."""

    key: str
    checkpoint_id: str
    archive: Pieces
    image: str | Pieces | None
    network: Network


def pack(checkpoint: Checkpoint, image: StrPath | None, network: Network) -> Parcel:
    source: str | Pieces | None = None
    if image is not None:
        if os.path.isfile(image):
            source = _put(image)
        else:
            source = os.path.abspath(image) if os.path.isdir(image) else os.fspath(image)
    with tempfile.TemporaryDirectory(prefix="deltabox-") as directory:
        checkpoint.save(path := os.path.join(directory, "archive"))
        return Parcel(uuid.uuid4().hex, checkpoint.id, _put(path), source, network)


def unpack(parcel: Parcel, store: Store) -> Checkpoint:
    """The image is fetched only if the store lacks it."""
    with _as_file(parcel.archive) as archive:
        try:
            return store.load(archive)
        except HostUnsupported as error:
            if "needs the image" not in str(error):
                raise
            if parcel.image is None:
                raise HostUnsupported(f"{error}, or give Pool.share() its `image`") from None
        if isinstance(parcel.image, str):
            pull(parcel.image, store=store)
        else:
            with _as_file(parcel.image) as image:
                pull(image, store=store)
        return store.load(archive)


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
