"""Checks the options of Sandbox() that this version accepts only at their defaults."""

from __future__ import annotations

from collections.abc import Collection

from . import _arguments as arguments
from ._arguments import Size, StrPath
from ._errors import HostUnsupported

Network = bool | Collection[str]


def refuse_unavailable(
    *,
    image: StrPath | None,
    network: Network,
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
    if _wants_network(network):
        asked.append("reach the network (network=)")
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


def _wants_network(network: Network) -> bool:
    if isinstance(network, bool):
        return network
    if isinstance(network, (str, bytes)) or not isinstance(network, Collection):
        raise arguments.wrong_type("network", "a bool or a list of host names", network)
    for host in network:
        arguments.label("a host in network", host)
    return len(network) > 0
