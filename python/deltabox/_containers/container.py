"""Builds and starts a container once, and gives forks of it."""

from __future__ import annotations

import asyncio
import dataclasses
import logging
import posixpath
import shlex
import time
from collections.abc import Mapping, Sequence
from typing import Any

from .. import _images as images
from .._errors import DeltaBoxError, LimitExceeded, UnsupportedState
from .._images import Healthcheck, Image
from .._network import Network
from .._process import Process
from .._raw import api
from .._results import OnOutput, Result
from .._sandbox import Checkpoint, Sandbox, Store
from .._warm import WarmCheckpoint
from .definition import Build, Definition

logger = logging.getLogger("deltabox.containers")

ROOT = ("root", "0", "root:root", "0:0")
# The variables for commands of our own. The image's PATH may lead to programs that the agent has written.
SYSTEM_PROGRAMS = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "LC_ALL": "C"}

# Commands whose one job is to keep a container from ending, which a sandbox does not need.
_IDLE = ("sleep infinity", "tail -f /dev/null")
# How long an entry point gets to hand over to one of those. Many never do.
_HANDOVER_SECONDS = 5
# Docker takes about this long to run a first command, and tasks count on it for their servers to come up.
_HEAD_START_SECONDS = 1
_POLL_SECONDS = 0.1
_CANNOT_START = 126


@dataclasses.dataclass(frozen=True)
class Origin:
    """What the forks of one checkpoint have in common."""

    definition: Definition
    image: Image | None
    store: Store
    started: bool = False

    @property
    def workdir(self) -> str:
        options = self.definition.options
        default = self.image.working_dir or "/" if self.image and not options.get("workspace") else "/workspace"
        return options.get("workdir") or default

    @property
    def user(self) -> str:
        return self.definition.options.get("user") or (self.image and self.image.user) or "root"

    @property
    def main_command(self) -> list[str]:
        entrypoint, command = self.definition.entrypoint, self.definition.command
        if entrypoint is None and self.image:
            entrypoint, command = self.image.entrypoint, self.image.cmd if command is None else command
        return [*(entrypoint or ()), *(command or ())]

    async def new_sandbox(self, **overrides: Any) -> Sandbox:
        options = {**self.definition.options, **overrides}
        if options.get("workdir") == "/":
            del options["workdir"]
        return await asyncio.to_thread(Sandbox, image=self.image, store=self.store, **options)


class Container:
    def __init__(self, sandbox: Sandbox, origin: Origin) -> None:
        self.sandbox, self.origin = sandbox, origin

    def path(self, path: str) -> str:
        return posixpath.join(self.origin.workdir, path)

    async def run(
        self,
        command: Sequence[str],
        *,
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        user: str | int | None = None,
        timeout: float | None = None,
        stdin: str | bytes | None = None,
        on_output: OnOutput | None = None,
    ) -> Result:
        """As `docker exec`: a signal adds 128 to the exit code, and a command that cannot start has a result too."""
        try:
            result = await self.sandbox.aio.run(
                command,
                cwd=self.path(cwd) if cwd else self.origin.workdir,
                env=env,
                user=None if user == "" else user,
                timeout=timeout or None,
                stdin=stdin,
                on_output=on_output,
            )
        except (ValueError, FileNotFoundError, NotADirectoryError, PermissionError, LimitExceeded) as error:
            return Result("", f"{error}\n", _CANNOT_START, timed_out=False, truncated=False)
        return dataclasses.replace(result, exit_code=128 - result.exit_code) if result.exit_code < 0 else result

    async def emulates_users(self) -> bool:
        """Only a namespace that has real ids to give may set groups."""
        result = await self.run(["cat", "/proc/self/setgroups"], cwd="/", env=SYSTEM_PROGRAMS)
        return result.stdout != "allow\n"

    async def change_network(self, network: Network) -> None:
        """A sandbox keeps its rules for life, so the files and the processes move to one that has others."""
        other = await self.origin.new_sandbox(network=network)
        try:
            present = await self.sandbox.aio.checkpoint()
            try:
                await other.aio.rollback(present)
            finally:
                present.release()
            self.sandbox, other = other, self.sandbox
        finally:
            other.close()

    async def start(self) -> None:
        definition, command = self.origin.definition, self.origin.main_command
        main = None
        if command and " ".join(command).removeprefix("sh -c ") not in _IDLE:
            main = await self.sandbox.aio.start(command, cwd=self.origin.workdir)
        check = definition.healthcheck or (self.origin.image and self.origin.image.healthcheck)
        if check and check.test[0] != "NONE":
            await self._become_healthy(check, main)
        elif main:
            await self._give_time(main)
        if definition.setup:
            result = await self.run(["bash", "-e", "-c", definition.setup], timeout=definition.setup_timeout)
            if not result.ok:
                raise DeltaBoxError(f"the setup {_ending(result)}")

    async def _become_healthy(self, check: Healthcheck, main: Process | None) -> None:
        kind, *words = check.test
        command = words if kind == "CMD" else ["/bin/sh", "-c", " ".join(words)]
        deadline = time.monotonic() + check.start_period + check.retries * check.interval
        while not (result := await self.run(command, timeout=check.timeout)).ok:
            if time.monotonic() > deadline:
                raise DeltaBoxError(f"the healthcheck {shlex.join(command)} {_ending(result)}")
            await self._watch(main, min(check.interval, _POLL_SECONDS))

    async def _give_time(self, main: Process) -> None:
        if " ".join(self.origin.main_command).endswith(_IDLE):
            deadline = time.monotonic() + _HANDOVER_SECONDS
            while time.monotonic() < deadline and await main.aio.poll() is None:
                if any(process.command in _IDLE for process in await self.sandbox.aio.processes()):
                    break
                await asyncio.sleep(_POLL_SECONDS)
        await self._watch(main, _HEAD_START_SECONDS)

    async def _watch(self, main: Process | None, seconds: float) -> None:
        """Lets the time pass, unless the main command fails."""
        if main and await main.aio.wait(seconds) is None:
            return
        if main and (exit_code := await main.aio.poll()):
            command, output = shlex.join(self.origin.main_command), await main.aio.read()
            raise DeltaBoxError(f"the container's command {command} ended with exit code {exit_code}: {output[-2000:]}")
        await asyncio.sleep(seconds)


def _ending(result: Result) -> str:
    ending = "timed out" if result.timed_out else f"ended with exit code {result.exit_code}"
    if result.exceeded:
        ending = f"ran into the limit on {result.exceeded}"
    return f"{ending}: {(result.stdout + result.stderr)[-2000:]}"


async def prepare(definition: Definition) -> tuple[Checkpoint, Origin]:
    store = Store()
    origin = Origin(definition, await _image_of(definition.image, store), store)
    if definition.share_start:
        with await origin.new_sandbox() as box:
            await Container(box, origin).start()
            try:
                return await box.aio.checkpoint(), dataclasses.replace(origin, started=True)
            except UnsupportedState as refusal:
                logger.warning("each fork must run the entry point and the setup for itself: %s", refusal)
    with await origin.new_sandbox() as box:
        return await box.aio.checkpoint(), origin


async def fork(warm: WarmCheckpoint[Origin]) -> Container:
    box = await warm.fork()
    try:
        _, origin = await warm.prepared()
        container = Container(box, origin)
        if not origin.started:
            await container.start()
    except BaseException:
        box.close()
        raise
    return container


async def _image_of(source: Build | str | None, store: Store) -> Image | None:
    if source is None:
        return None
    if isinstance(source, Build):
        return await store.aio.build(**vars(source))
    # Sandbox() would pull it too, but that could not be cancelled.
    found = await api.image_resolve(store._handle, images.source_of(source)).wait_async()
    return next(image for image in await store.aio.images() if image.id == found.decode())
