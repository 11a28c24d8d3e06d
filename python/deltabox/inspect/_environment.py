"""The sandbox of one sample, and the hooks by which Inspect makes and ends those."""

from __future__ import annotations

import asyncio
import collections
import contextlib
import errno
import functools
from collections.abc import Iterator
from typing import Any, Literal, overload

from inspect_ai.util import (
    ExecResult,
    SandboxEnvironment,
    SandboxEnvironmentConfigType,
    SandboxEnvironmentLimits,
    SandboxTimeoutError,
    SandboxUnavailableError,
    sandboxenv,
)
from inspect_ai.util import concurrency as limiter
from inspect_ai.util._subprocess import max_subprocesses_context_var

from .._containers.container import Container, Origin, fork, prepare
from .._containers.definition import Definition
from .._errors import HostUnsupported, SandboxClosed
from .._results import Output
from .._sandbox import Sandbox
from .._warm import WarmCheckpoint, WarmCheckpoints
from . import _files, _kept
from ._config import DeltaBoxConfig, depends_on_sample, service_of

Config = SandboxEnvironmentConfigType | None

_checkpoints: WarmCheckpoints[Origin] = WarmCheckpoints()


class _Holdings:
    """What one configuration has, from `task_init` until `task_cleanup`."""

    def __init__(self) -> None:
        self.uses = contextlib.ExitStack()
        self.samples: dict[SandboxEnvironment, tuple[Sandbox, str]] = {}


_holdings: dict[Config, _Holdings] = collections.defaultdict(_Holdings)


def _using(definition: Definition) -> contextlib.AbstractContextManager[WarmCheckpoint[Origin]]:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        raise HostUnsupported("DeltaBox needs Inspect's asyncio backend, and not trio") from None
    return _checkpoints.using(definition.key, functools.partial(prepare, definition), most=0)


@sandboxenv(name="deltabox")
class DeltaBoxSandboxEnvironment(SandboxEnvironment):
    """A fork of the checkpoint that was taken after the task's set-up."""

    def __init__(self, container: Container) -> None:
        super().__init__()
        self._container = container

    @property
    def sandbox(self) -> Sandbox:
        """For a solver to checkpoint, roll back or fork."""
        return self._container.sandbox

    @classmethod
    def config_files(cls) -> list[str]:
        return ["compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml", "Dockerfile"]

    @classmethod
    def config_deserialize(cls, config: dict[str, Any]) -> DeltaBoxConfig:
        return DeltaBoxConfig.model_validate(config)

    @classmethod
    async def task_init(cls, task_name: str, config: Config) -> None:
        if depends_on_sample(config):
            return
        with contextlib.ExitStack() as use:  # no task_cleanup follows a failure
            await use.enter_context(_using(service_of(config, {}).definition)).prepared()
            _holdings[config].uses.push(use.pop_all())

    @classmethod
    async def sample_init(
        cls, task_name: str, config: Config, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        service, holdings = service_of(config, metadata), _holdings[config]
        environment = cls(await fork(holdings.uses.enter_context(_using(service.definition))))
        holdings.samples[environment] = environment.sandbox, f"{task_name}/{metadata.get('__sample_id__')}"
        return {service.name: environment}

    @classmethod
    async def sample_cleanup(
        cls, task_name: str, config: Config, environments: dict[str, SandboxEnvironment], interrupted: bool
    ) -> None:
        for environment in environments.values():
            environment.as_type(cls).sandbox.close()
            if config in _holdings:
                _holdings[config].samples.pop(environment, None)

    @classmethod
    async def task_cleanup(cls, task_name: str, config: Config, cleanup: bool) -> None:
        holdings = _holdings.pop(config, _Holdings())
        with holdings.uses:
            for box, _ in holdings.samples.values():
                holdings.uses.enter_context(box)
            if not cleanup:
                for box, label in holdings.samples.values():
                    await _kept.keep(box, label)
        await _checkpoints.settle()

    @classmethod
    async def cli_cleanup(cls, id: str | None) -> None:
        await _kept.remove(id)

    def default_polling_interval(self) -> float:
        return 0.2

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        tails = _Tails(SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE)
        turn = limiter("subprocesses", max_subprocesses_context_var.get(), resizable=True)
        async with turn if concurrency else contextlib.nullcontext():
            with _while_open():
                result = await self._container.run(
                    cmd, stdin=input, cwd=cwd, env=env, user=user, timeout=timeout, on_output=tails.add
                )
        stdout, stderr = tails.text("stdout"), tails.text("stderr") or result.stderr
        if result.timed_out:
            message = f"Command timed out after {timeout} seconds"
            raise SandboxTimeoutError(message, truncated_output=stdout + stderr or None, reason="command")
        if result.exit_code == 126 and stderr.startswith("execute ") and stderr.endswith(": permission denied\n"):
            raise PermissionError(errno.EACCES, "Permission denied", cmd[0])
        return ExecResult(success=result.exit_code == 0, returncode=result.exit_code, stdout=stdout, stderr=stderr)

    async def write_file(self, file: str, contents: str | bytes, *, user: str | None = None) -> None:
        with _while_open():
            await _files.write(self._container, file, contents, user)

    @overload
    async def read_file(self, file: str, text: Literal[True] = True, *, user: str | None = None) -> str: ...

    @overload
    async def read_file(self, file: str, text: Literal[False], *, user: str | None = None) -> bytes: ...

    async def read_file(self, file: str, text: bool = True, *, user: str | None = None) -> str | bytes:
        with _while_open():
            contents = await _files.read(self._container, file, user)
        return contents.decode() if text else contents


@contextlib.contextmanager
def _while_open() -> Iterator[None]:
    try:
        yield
    except SandboxClosed as error:
        raise SandboxUnavailableError(str(error)) from error


class _Tails:
    """The end of each stream, as Inspect's Docker keeps it. The limit may be above what a `Result` holds."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._streams = {"stdout": bytearray(), "stderr": bytearray()}

    def add(self, piece: Output) -> None:
        kept = self._streams[piece.stream]
        kept += piece.encode()
        del kept[: -self._limit]

    def text(self, stream: str) -> str:
        return self._streams[stream].decode(errors="ignore")  # the cut may be inside a character
