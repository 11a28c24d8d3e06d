"""What microVMs boot from. The program deltabox-vm builds it."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, Literal

from . import _arguments as arguments
from ._arguments import StrPath
from ._host_python import host_python
from ._programs import StatusLine, ask
from ._raw.library import NATIVE

if TYPE_CHECKING:
    from ._store import Store

PROGRAM = NATIVE / "deltabox-vm"


def install_kernel(store: Store, kernel: StrPath) -> None:
    ask(PROGRAM, store, "kernel", arguments.host_path("kernel", kernel))


def base_for(store: Store, image_id: bytes | None, why: Literal["run", "build", "renew"]) -> str:
    """The name of the disk that has an image, or else the host's programs. It is built if it is missing."""
    what = ("image", why, image_id) if image_id else ("host", why, *host_python().paths)
    with contextlib.closing(StatusLine()) as line:

        def show(done: int, total: int) -> None:
            line.show(f"Building the microVM's disk: {done >> 20} MiB")

        return str(ask(PROGRAM, store, *what, on_progress=show))
