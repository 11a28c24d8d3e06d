"""Images from Dockerfiles."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Mapping

from . import _arguments as arguments
from ._arguments import StrPath
from ._display.status import StatusLine
from ._display.text import printable
from ._images import Image
from ._network import Network
from ._results import OnOutput, OnProgress, Output
from ._sandbox import Store, as_store


def build(
    context: StrPath,
    *,
    dockerfile: StrPath = "Dockerfile",
    network: Network = False,
    store: Store | StrPath | None = None,
    args: Mapping[str, str] | None = None,
    target: str | None = None,
    tag: str | None = None,
    cache: bool = True,
    on_output: OnOutput | None = None,
    on_progress: OnProgress | None = None,
) -> Image:
    """Makes an image from a Dockerfile, as `Store.build` does. With no callback, a terminal shows the present step."""
    os.stat(arguments.host_path("context", context))  # before a store is made for it
    with contextlib.closing(StatusLine()) as line:

        def show(piece: Output) -> None:
            notes = [note for note in piece.splitlines() if not note.startswith(" ")]
            if piece.stream == "stderr" and notes:
                width = shutil.get_terminal_size().columns - 1  # a line that wraps cannot be cleared
                line.show(printable(notes[-1])[:width].ljust(width))

        return as_store(store).build(
            context,
            dockerfile=dockerfile,
            network=network,
            args=args,
            target=target,
            tag=tag,
            cache=cache,
            on_output=show if on_output is None and on_progress is None else on_output,
            on_progress=on_progress,
        )
