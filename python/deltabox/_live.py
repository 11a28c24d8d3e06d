"""The sandboxes that run in a store, in whichever program."""

from __future__ import annotations

import datetime
import os
from dataclasses import dataclass
from typing import Literal

from ._convert import instant, text
from ._raw import api
from ._raw.call import Call


@dataclass(frozen=True)
class Program:
    """One that has a store open, as `ps` would show it."""

    pid: int | None
    """None if it cannot be seen from here, as from another container. `command` is then empty."""
    user: str
    """A number, if it has no name."""
    command: str


@dataclass(frozen=True)
class LiveSandbox:
    """The last three fields are None if the sandbox was too busy to be measured."""

    id: str
    owner: Program
    isolation: Literal["process", "microvm"]
    created: datetime.datetime
    """When it was opened or forked."""
    memory_bytes: int | None
    """As its limit would count them."""
    disk_bytes: int | None
    processes: int | None


@dataclass(frozen=True)
class StoreSandboxes:
    """What runs in a store."""

    live: list[LiveSandbox]
    """Oldest first."""
    not_answering: list[Program]
    """These are stopped, hung or of an earlier release, and may have more."""


def survey(store: bytes) -> Call[StoreSandboxes]:
    return api.store_survey(store).then(
        lambda raw: StoreSandboxes(list(map(_sandbox, raw.live_sandboxes)), list(map(_program, raw.silent_programs)))
    )


def _sandbox(raw: api.LiveSandbox) -> LiveSandbox:
    figures = (raw.memory, raw.disk, raw.processes) if raw.measured else (None, None, None)
    isolation: Literal["process", "microvm"] = "microvm" if raw.in_microvm else "process"
    return LiveSandbox(text(raw.id), _program(raw.owner), isolation, instant(raw.created_ns), *figures)


def _program(raw: api.Program) -> Program:
    import pwd  # not on every system where this package imports

    try:
        user = pwd.getpwuid(raw.uid).pw_name
    except KeyError:
        user = str(raw.uid)
    return Program(raw.pid or None, user, os.fsdecode(raw.command))
