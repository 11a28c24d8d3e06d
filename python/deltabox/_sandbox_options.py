"""Checks the options of Sandbox(), and encodes them for the engine."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from . import _arguments as arguments
from ._arguments import Size
from ._host_python import host_python
from ._network import Rules


@dataclasses.dataclass
class SandboxOptions:
    """The fields of db_sandbox_options."""

    workspace: bytes | None
    env: dict[bytes, bytes]
    network: Rules
    engine: bytes
    user: bytes | None
    memory: int
    pids: int
    disk: int
    image: bytes | None = None
    python: bytes | None = None
    install_prefix: bytes | None = None
    host_paths: Sequence[bytes] = ()
    microvm_base: bytes | None = None

    def use_host_python(self) -> None:
        python = host_python()
        self.python, self.install_prefix, self.host_paths = python.executable, python.install_prefix, python.paths
        self.env = python.env | self.env


def byte_limit(name: str, value: Size | None) -> int:
    return 0 if value is None else arguments.size(name, value)


def is_microvm(isolation: str) -> bool:
    return arguments.choice("isolation", isolation, ("process", "microvm", "vm")) != "process"
