"""An environment for Harbor: each trial is a fork of one build of its task. See docs/harbor.md."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import functools
import math
import os
import posixpath
import stat
from pathlib import Path
from typing import Any

try:
    from harbor.constants import MAIN_SERVICE_NAME
except ModuleNotFoundError as error:
    if error.name != "harbor":
        raise
    raise ImportError("deltabox.harbor needs Harbor, and so Python 3.12: pip install harbor", name="harbor") from None

from harbor.environments import definition as harbor_files
from harbor.environments.base import BaseEnvironment, ExecResult
from harbor.environments.capabilities import EnvironmentCapabilities, EnvironmentResourceCapabilities
from harbor.environments.options import EnvironmentOptions
from harbor.models.task.config import NetworkMode, NetworkPolicy
from harbor.models.trial.paths import EnvironmentPaths
from pydantic import Field

from ._containers import compose
from ._containers.container import ROOT, SYSTEM_PROGRAMS, Container, Origin, fork, prepare
from ._containers.definition import Build, Definition
from ._errors import SandboxClosed
from ._results import Output, Result
from ._sandbox import Sandbox
from ._warm import WarmCheckpoints

__all__ = ["DeltaBoxEnvironment", "DeltaBoxOptions"]

# Harbor tells an environment of no job, and trainers make trials with none. So these are the process's.
_checkpoints: WarmCheckpoints[Origin] = WarmCheckpoints()


class DeltaBoxOptions(EnvironmentOptions):
    private_hosts: list[str] = Field(
        default=[], description="Hosts at private addresses that builds and public networks may reach too."
    )
    share_start: bool = Field(default=True, description="Run the entry point once, and not in each trial.")
    max_checkpoints: int = Field(default=32, ge=0, description="How many started tasks a process keeps ready to fork.")


class DeltaBoxEnvironment(BaseEnvironment):
    options_model = DeltaBoxOptions
    options: DeltaBoxOptions

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._running: Container | None = None
        self._commands: set[asyncio.Task[Result]] = set()
        self._has_checked_users = False
        super().__init__(*args, **kwargs)

    @staticmethod
    def type() -> str:
        return "deltabox"

    @property
    def capabilities(self) -> EnvironmentCapabilities:
        return EnvironmentCapabilities(
            disable_internet=True,
            network_allowlist=True,
            network_allowlist_hostnames=True,
            network_allowlist_wildcard_hostnames=True,
            network_allowlist_ipv4_addresses=True,
            network_allowlist_ipv4_cidrs=True,
            dynamic_network_policy=True,
        )

    @classmethod
    def resource_capabilities(cls) -> EnvironmentResourceCapabilities:
        return EnvironmentResourceCapabilities(cpu_limit=True, memory_limit=True, fractional_cpus=True)

    @property
    def sandbox(self) -> Sandbox:
        """For an agent to checkpoint, roll back or fork. A change of the network policy brings another."""
        return self._container.sandbox

    @property
    def _container(self) -> Container:
        if self._running is None:
            raise SandboxClosed("the environment is not running")
        return self._running

    def _validate_definition(self) -> None:
        directory, image = Path(self.environment_dir).absolute(), self.task_env_config.docker_image
        harbor_files.require_agent_environment_definition(directory, docker_image=image)
        for mount in self._host_mounts:
            if mount["type"] != "bind" or not mount.get("read_only"):
                raise ValueError(f"DeltaBox supports only read-only binds as mounts, and not that on {mount['target']}")
        self._composed = Definition(None, {})
        if (file := directory / harbor_files.COMPOSE_FILE_NAME).exists():
            service = compose.read(file, os.environ | self._startup_env() | self._compose_variables(directory))
            if service.name != MAIN_SERVICE_NAME:
                raise ValueError(f"{file}: DeltaBox runs only the service {MAIN_SERVICE_NAME}, and not {service.name}")
            self._composed = service.definition

    def _compose_variables(self, directory: Path) -> dict[str, str]:
        variables = {
            "CONTEXT_DIR": directory,
            "MAIN_IMAGE_NAME": self.environment_name,
            "PREBUILT_IMAGE_NAME": self.task_env_config.docker_image,
            "CPUS": self._effective_cpus,
            "MEMORY": self._effective_memory_mb and f"{self._effective_memory_mb}M",
        }
        return {name: str(value) for name, value in variables.items() if value}

    def _definition(self, force_build: bool) -> Definition:
        composed, cpus, memory = self._composed, self._effective_cpus, self._effective_memory_mb
        mounts = {mount["target"]: os.path.abspath(mount["source"]) for mount in self._host_mounts}
        options = {
            "cpus": math.ceil(cpus) if cpus else None,
            "memory": memory * 2**20 if memory else None,
            **composed.options,
            "env": composed.options.get("env", {}) | self._startup_env(),
            "mounts": composed.options.get("mounts", {}) | mounts,
            "network": self._network(self.network_policy),
        }
        return dataclasses.replace(
            composed,
            image=self._image(force_build),
            options=options,
            command=["sh", "-c", "sleep infinity"] if composed.command is None else composed.command,
            share_start=self.options.share_start,
        )

    def _image(self, force_build: bool) -> Build | str | None:
        directory, prebuilt = Path(self.environment_dir).absolute(), self.task_env_config.docker_image
        own = self._composed.image
        if harbor_files.should_use_prebuilt_docker_image(directory, docker_image=prebuilt, force_build=force_build):
            return own if isinstance(own, str) else prebuilt
        if isinstance(own, str) and not (directory / harbor_files.DOCKERFILE_NAME).exists():
            return own
        build = own if isinstance(own, Build) else Build(str(directory))
        return dataclasses.replace(build, network=["*", *self.options.private_hosts])

    def _network(self, policy: NetworkPolicy) -> list[str]:
        if self._composed.options.get("network") is False:
            return []
        is_public = policy.network_mode == NetworkMode.PUBLIC
        return ["*", *self.options.private_hosts] if is_public else policy.allowed_hosts

    async def start(self, force_build: bool) -> None:
        await self.stop(delete=True)
        definition = self._definition(force_build)
        # A trainer's process may outlive an edit of the task.
        key = definition.key, await asyncio.to_thread(lambda: self.environment_id)
        with _checkpoints.using(key, functools.partial(prepare, definition), self.options.max_checkpoints) as warm:
            self._running = await fork(warm)
        try:
            await self._make_directories()
            await self._upload_environment_dir_after_start()
        except BaseException:
            await self.stop(delete=True)
            raise

    async def _make_directories(self) -> None:
        container, paths = self._container, EnvironmentPaths()
        if workdir := self.task_env_config.workdir:
            await container.sandbox.aio.files.mkdir(container.path(workdir), parents=True, exist_ok=True)
        logs = paths.agent_dir, paths.verifier_dir, paths.artifacts_dir
        result = await self.ensure_dirs([*logs, *self._mount_targets(writable_only=True)])
        if result and result.return_code:
            raise RuntimeError(f"the directories for the logs could not be made: {result.stderr}")

    async def stop(self, delete: bool) -> None:
        """The image stays in the store either way, since other trials and programs share it."""
        if self._running:
            container, self._running = self._running, None
            container.sandbox.close()

    async def _apply_network_policy(self, network_policy: NetworkPolicy) -> None:
        if self._running:
            await self._running.change_network(self._network(network_policy))

    async def exec(
        self,
        command: str,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: int | None = None,
        user: str | int | None = None,
    ) -> ExecResult:
        user, listener = self._resolve_user(user), self._output_callback()
        await self._warn_if_not_kept_apart(str(self._container.origin.user if user is None else user))

        async def forward(piece: Output) -> None:
            if listener:
                await listener(str(piece), piece.stream)

        running = asyncio.create_task(
            self._container.run(
                ["bash", "-c", command],
                cwd=cwd or self.task_env_config.workdir,
                env=self._merge_env(env),
                user=user,
                on_output=forward if listener else None,
            )
        )
        self._commands.add(running)
        running.add_done_callback(self._forget)
        try:
            # An agent that runs out of time is still graded, and Docker leaves its servers up for that.
            await asyncio.wait([running], timeout=timeout_sec or None)
        finally:
            listener = None
        if not running.done():
            raise RuntimeError(f"Command timed out after {timeout_sec} seconds")
        result = running.result()
        if result.truncated:
            self.logger.warning("A command wrote more than 16 MiB, so the middle of its output was dropped")
        return ExecResult(stdout=result.stdout, stderr=result.stderr, return_code=result.exit_code)

    async def _warn_if_not_kept_apart(self, user: str) -> None:
        if user not in ROOT and not self._has_checked_users:
            self._has_checked_users = True
            if await self._container.emulates_users():
                self.logger.warning(
                    f"Without subordinate ids, file permissions do not hold for the user {user}: see `deltabox doctor`"
                )

    def _forget(self, command: asyncio.Task[Result]) -> None:
        self._commands.discard(command)
        if not command.cancelled():
            command.exception()  # one that was left running ends with its sandbox, which is no news

    def _path(self, path: str) -> str:
        return self._container.path(posixpath.join(self.task_env_config.workdir or "", path))

    async def upload_file(self, source_path: Path | str, target_path: str) -> None:
        files, target = self.sandbox.aio.files, self._path(target_path)
        with contextlib.suppress(FileNotFoundError):
            if target.endswith("/") or stat.S_ISDIR((await files.stat(target)).st_mode):
                target = posixpath.join(target, Path(source_path).name)
        await files.upload(os.path.realpath(source_path), target, user=0)

    # A copy gives the target directory the source's mode and owner. These two put its own back.

    async def upload_dir(self, source_dir: Path | str, target_dir: str) -> None:
        files, target = self.sandbox.aio.files, self._path(target_dir)
        await files.mkdir(target, parents=True, exist_ok=True, user=0)
        before = await files.stat(target)
        await files.upload(os.path.join(source_dir, "."), target, user=0)
        owner, mode = f"{before.st_uid}:{before.st_gid}", f"{stat.S_IMODE(before.st_mode):05o}"
        command = ["sh", "-c", 'chown "$1" "$3" && chmod "$2" "$3"', "sh", owner, mode, target]
        if (result := await self._container.run(command, cwd="/", user=0, env=SYSTEM_PROGRAMS)).exit_code:
            raise RuntimeError(f"{target} could not be given its owner and mode again: {result.stderr}")

    async def download_dir(self, source_dir: str, target_dir: Path | str) -> None:
        os.makedirs(target_dir, exist_ok=True)
        before = os.stat(target_dir)
        await self.sandbox.aio.files.download(posixpath.join(self._path(source_dir), "."), target_dir)
        os.chmod(target_dir, stat.S_IMODE(before.st_mode))

    async def download_file(self, source_path: str, target_path: Path | str) -> None:
        target = Path(target_path, posixpath.basename(source_path)) if os.path.isdir(target_path) else target_path
        await self.sandbox.aio.files.download(self._path(source_path), target)
