"""Checks the options of Sandbox() that this version accepts only at their defaults."""

from __future__ import annotations

from . import _arguments as arguments
from ._arguments import Size, StrPath
from ._errors import HostUnsupported


def refuse_unavailable(
    *,
    image: StrPath | None,
    memory: Size | None,
    pids: int | None,
    disk: Size | None,
    isolation: str,
) -> None:
    """A sandbox never starts with less isolation or fewer limits than were asked for."""
    asked = []
    if image is not None:
        arguments.path("image", image)
        asked.append("start from an image (image=)")
    if memory is not None:
        arguments.size("memory", memory)
        asked.append("limit memory (memory=)")
    if pids is not None:
        arguments.integer("pids", pids, lowest=1)
        asked.append("limit processes (pids=)")
    if disk is not None:
        arguments.size("disk", disk)
        asked.append("limit disk space (disk=)")
    if arguments.choice("isolation", isolation, ("process", "vm")) != "process":
        asked.append(f"run in a virtual machine (isolation={isolation!r})")
    if asked:
        raise HostUnsupported(f"this version of DeltaBox cannot {' or '.join(asked)}")
