"""Container images in a store, and the bases of microVMs that are built from them or from the host."""

from __future__ import annotations

import contextlib
import dataclasses
import datetime
import os
from collections.abc import Mapping, Sequence
from typing import Any, Protocol, TypeVar

from . import _arguments as arguments
from ._arguments import StrPath
from ._convert import instant
from ._display.status import StatusLine
from ._lifetime import Handle
from ._raw import api
from ._results import OnProgress

Started = TypeVar("Started", covariant=True)


class Starter(Protocol[Started]):
    """A sandbox, or its `aio`."""

    def start(self, command: list[str], /, *, cwd: str) -> Started: ...


@dataclasses.dataclass(frozen=True)
class Healthcheck:
    """As Docker has it, with times in seconds."""

    test: tuple[str, ...]
    """CMD, CMD-SHELL or NONE, and then the command."""
    interval: float
    timeout: float
    start_period: float
    retries: int


@dataclasses.dataclass(frozen=True)
class Image:
    """An image that is unpacked in a store. Two are equal if their ids are."""

    id: str
    """64 hexadecimal digits, the same on every machine."""
    source: str = dataclasses.field(compare=False)
    """The reference or absolute path that it was first unpacked from, or the Dockerfile that first gave it."""
    names: tuple[str, ...] = dataclasses.field(compare=False)
    """The references and paths that gave it when they were last read."""
    bytes: int = dataclasses.field(compare=False)
    """What it takes on disk. A layer that several images share counts for the oldest."""
    created: datetime.datetime = dataclasses.field(compare=False)
    """When it was unpacked."""
    env: tuple[str, ...] = dataclasses.field(compare=False, repr=False)
    """Each is NAME=VALUE."""
    working_dir: str | None = dataclasses.field(compare=False, repr=False)
    user: str | None = dataclasses.field(compare=False, repr=False)
    entrypoint: tuple[str, ...] = dataclasses.field(default=(), compare=False, repr=False)
    cmd: tuple[str, ...] = dataclasses.field(default=(), compare=False, repr=False)
    ports: tuple[str, ...] = dataclasses.field(default=(), compare=False, repr=False)
    """Those that it exposes, such as "80/tcp"."""
    healthcheck: Healthcheck | None = dataclasses.field(default=None, compare=False, repr=False)

    def start(self, box: Starter[Started], args: Sequence[str] | None = None, **options: Any) -> Started:
        """Starts the entry point in a sandbox on this image. `args` replace `cmd`, and `options` go to `box.start`."""
        if isinstance(args, (str, bytes)):
            raise arguments.wrong_type("args", "a list of str", args)
        if not (command := [*self.entrypoint, *(self.cmd if args is None else args)]):
            raise ValueError(
                "the image has no entry point and no command. If an earlier release pulled it, pull it again"
            )
        return box.start(command, **{"cwd": self.working_dir or "/"} | options)


def pull(source: bytes, store: Handle, on_progress: OnProgress | None) -> Image:
    begun = False

    def report(done: int, total: int) -> None:
        nonlocal begun
        if on_progress and total:  # until then, nothing is being unpacked
            if done and not begun:
                on_progress(0, total)
            begun = True
            on_progress(done, total)

    return only(api.image_pull(store._handle, source).reporting(report).clearing_up().wait())


def resolve(image: Image | StrPath, store: Handle) -> str:
    """The id of an image that is then in the store. A reference that was pulled before needs no network."""
    source = source_of(image)
    with contextlib.closing(StatusLine()) as line:

        def show(done: int, total: int) -> None:
            if total:
                line.show(f"Unpacking the image: {done / total:.0%} of {total / 2**20:.1f} MiB")

        return api.image_resolve(store._handle, source).reporting(show).clearing_up().wait().decode()


def base_for(store: Handle, options: api.BaseOptions) -> str:
    """The name of a microVM's read-only disk. It is built if it is missing."""
    with contextlib.closing(StatusLine()) as line:

        def show(done: int, total: int) -> None:
            if done:
                line.show(f"Building the microVM's disk: {done >> 20} MiB")

        return api.microvm_base(store._handle, options).reporting(show).clearing_up().wait().decode()


def build_args(args: Mapping[str, str] | None) -> list[bytes]:
    if args is not None and not isinstance(args, Mapping):
        raise arguments.wrong_type("args", "a mapping of str to str", args)
    if any("=" in str(name) for name in args or ()):
        raise ValueError("a name in args must not contain '='")
    return [
        arguments.nonempty("a name in args", name) + b"=" + arguments.c_string(f"args[{name!r}]", value)
        for name, value in (args or {}).items()
    ]


def once_counted(on_progress: OnProgress | None) -> OnProgress | None:
    """A build has no total until its Dockerfile has been read."""
    return None if on_progress is None else lambda done, total: on_progress(done, total) if total else None


def source_of(image: Image | StrPath) -> bytes:
    if isinstance(image, Image):
        return arguments.nonempty("image", image.id)
    if isinstance(image, str):
        return arguments.path("image", image)
    if isinstance(image, os.PathLike):
        return arguments.host_path("image", image)
    raise arguments.wrong_type("image", "a reference, a path, an Image or an id", image)


def only(result: api.Images) -> Image:
    return from_raw(result)[0]


def healthcheck(
    test: Sequence[str], interval: float, timeout: float, start_period: float, retries: int
) -> Healthcheck | None:
    """Nought stands for Docker's default."""
    return Healthcheck(tuple(test), interval or 30, timeout or 30, start_period, retries or 3) if test else None


def from_raw(result: api.Images) -> list[Image]:
    return [
        Image(
            id=raw.id.decode(),
            source=os.fsdecode(raw.source),
            names=tuple(map(os.fsdecode, raw.names)),
            bytes=raw.bytes,
            created=instant(raw.created_ns),
            env=tuple(map(os.fsdecode, raw.env)),
            working_dir=None if raw.working_dir is None else os.fsdecode(raw.working_dir),
            user=None if raw.user is None else os.fsdecode(raw.user),
            entrypoint=tuple(map(os.fsdecode, config.entrypoint)),
            cmd=tuple(map(os.fsdecode, config.cmd)),
            ports=tuple(map(os.fsdecode, config.ports)),
            healthcheck=healthcheck(
                [*map(os.fsdecode, check.test)],
                check.interval_ms / 1000,
                check.timeout_ms / 1000,
                check.start_period_ms / 1000,
                check.retries,
            ),
        )
        for raw, config, check in zip(result.images, result.image_configs, result.healthchecks, strict=True)
    ]
