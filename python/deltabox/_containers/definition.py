"""All that decides how a container starts."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from .._images import Healthcheck
from .._network import Network


@dataclasses.dataclass(frozen=True)
class Build:
    context: str
    dockerfile: str = "Dockerfile"
    args: Mapping[str, str] | None = None
    target: str | None = None
    network: Network = True


@dataclasses.dataclass(frozen=True)
class Definition:
    image: Build | str | None
    """None stands for the host's directories."""
    options: Mapping[str, Any]
    """The others of `Sandbox()`. Here `workdir` may be the root."""
    entrypoint: Sequence[str] | None = None
    command: Sequence[str] | None = None
    healthcheck: Healthcheck | None = None
    """In these three, None stands for the image's."""
    setup: str | None = None
    setup_timeout: float | None = None
    share_start: bool = True
    """Whether the entry point and the setup run once, or in each fork."""

    @property
    def key(self) -> str:
        return repr(self)
