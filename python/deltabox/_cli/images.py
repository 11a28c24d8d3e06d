"""deltabox pull, images and rmi."""

from __future__ import annotations

from typing import Any

from .. import Image, Store
from .. import pull as pull_image
from .._display.text import printable, size
from .listing import Report
from .terminal import Progress, table

_SHORT_ID = 12


def pull(store: Store, source: str) -> Report:
    with Progress("Pulling") as progress:
        image = pull_image(source, store=store, on_progress=progress.update)
    return Report(_as_json(image), [f"Pulled {image.id[:_SHORT_ID]} {printable(source)} ({size(image.bytes)})"])


def ls(store: Store) -> Report:
    images = store.images()
    rows = [("ID", "CREATED", "SIZE", "SOURCE")]
    for image in images:
        created = f"{image.created.astimezone():%Y-%m-%d %H:%M:%S}" if image.source else "-"
        rows.append((image.id[:_SHORT_ID], created, size(image.bytes), _sources(image)))
    total = sum(image.bytes for image in images)
    lines = table(rows, numeric=(2,)) if images else []
    lines.append(f"{len(images)} image{'' if len(images) == 1 else 's'}, {size(total)} in {printable(str(store.path))}")
    return Report({"store": str(store.path), "bytes": total, "images": [_as_json(image) for image in images]}, lines)


def rmi(store: Store, key: str) -> Report:
    with Progress("Removing"):
        image = store.remove_image(key)
    return Report({"removed": [image.id]}, [f"Removed {image.id[:_SHORT_ID]} {_sources(image)}"])


def _sources(image: Image) -> str:
    if not image.source:
        return "(damaged)"
    return printable(", ".join(image.names) or f"(formerly {image.source})")


def _as_json(image: Image) -> dict[str, Any]:
    return vars(image) | {"created": image.created.isoformat()}
