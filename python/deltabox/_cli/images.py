"""deltabox pull, build, save, images and rmi."""

from __future__ import annotations

import argparse
import os
import sys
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


def build(store: Store, options: argparse.Namespace) -> Report:
    def show(piece: str) -> None:
        print(piece, end="", file=sys.stderr, flush=True)

    args = {}
    for name, has_value, value in (given.partition("=") for given in options.build_arg):
        if has_value or name in os.environ:
            args[name] = value if has_value else os.environ[name]
    image = store.build(
        options.context,
        dockerfile=_dockerfile(options.context, options.file),
        network=[*options.allow, *(["*"] if options.network else [])],
        args=args,
        target=options.target,
        tag=options.tag,
        cache=not options.no_cache,
        on_output=None if options.quiet else show,
    )
    return Report(_as_json(image), [f"Built {image.id[:_SHORT_ID]} {printable(options.tag or image.source)}"])


def _dockerfile(context: str, given: str | None) -> str:
    """As with docker, a path starts in the working directory. One in the context must not lead out of it."""
    if given is None:
        return "Dockerfile"
    within = os.path.relpath(given, context)
    return os.path.join(os.getcwd(), given) if within.startswith("../") else within


def save(store: Store, key: str, file: str) -> Report:
    with Progress("Saving"):
        store.save_image(key, file)
    saved = os.path.getsize(file)
    return Report({"file": file, "bytes": saved}, [f"Saved {printable(key)} to {printable(file)} ({size(saved)})"])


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
