"""A sandbox's calls as coroutines."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator, Awaitable, Mapping
from typing import TYPE_CHECKING

from ._arguments import Data, StrPath
from ._checkpoint import Checkpoint, ending_trial, prepare_forks
from ._diff import Diff
from ._files import AsyncFiles
from ._process import Process
from ._raw import engine
from ._results import Execution, OnOutput, ProcessInfo, Result

if TYPE_CHECKING:
    from ._sandbox import Sandbox


class AsyncSandbox:
    """See `Sandbox` for each call. Cancelling one acts as Ctrl-C does, and `on_output` may be a coroutine function."""

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self._handle = sandbox._handle

    @property
    def files(self) -> AsyncFiles:
        return AsyncFiles(self._sandbox)

    async def run(
        self,
        command: str,
        *,
        timeout: float | None = None,
        cwd: StrPath | None = None,
        env: Mapping[str, str] | None = None,
        stdin: Data | None = None,
        on_output: OnOutput | None = None,
    ) -> Result:
        return await engine.run(self._handle, command, timeout, cwd, env, stdin, on_output).wait_async()

    async def shell(self, command: str, *, timeout: float | None = None, on_output: OnOutput | None = None) -> Result:
        return await engine.shell(self._handle, command, timeout, on_output).wait_async()

    async def run_code(
        self, source: str, *, timeout: float | None = None, on_output: OnOutput | None = None
    ) -> Execution:
        return await engine.run_code(self._handle, source, timeout, on_output).wait_async()

    async def start(self, command: str, *, cwd: StrPath | None = None, env: Mapping[str, str] | None = None) -> Process:
        return Process(self._sandbox, *await engine.start(self._handle, command, cwd, env).wait_async())

    async def processes(self) -> list[ProcessInfo]:
        return await engine.processes(self._handle).wait_async()

    async def checkpoint(self, name: str | None = None) -> Checkpoint:
        return Checkpoint(self._sandbox.store, await engine.checkpoint(self._handle, name).wait_async())

    async def rollback(self, checkpoint: Checkpoint | str) -> None:
        await self._sandbox._rollback(checkpoint).wait_async()

    async def fork(self, n: int = 1, *, reseed: bool = True, isolate: bool = False) -> list[Sandbox]:
        handles = await engine.fork_sandbox(self._handle, prepare_forks(n), reseed, isolate).wait_async()
        return self._sandbox.store._sandboxes(handles)

    @contextlib.asynccontextmanager
    async def trial(self) -> AsyncIterator[Sandbox]:
        before = await self.checkpoint()
        try:
            yield self._sandbox
        finally:
            await _to_the_end(self._end_trial(before))

    async def diff(self, since: Checkpoint | str | None = None) -> Diff:
        return await self._sandbox._diff(since).wait_async()

    async def expose(self, port: int) -> tuple[str, int]:
        return self._sandbox.expose(port)

    async def close(self) -> None:
        await _to_the_end(engine.close(self._handle).wait_async())

    async def _end_trial(self, before: Checkpoint) -> None:
        with ending_trial(before):
            await self.rollback(before)


async def _to_the_end(work: Awaitable[None]) -> None:
    """Cleaning up must not be left half done, so a cancellation is passed on only afterwards."""
    import asyncio  # slow to import, and already there if this runs

    task = asyncio.ensure_future(work)
    try:
        await asyncio.shield(task)
    except asyncio.CancelledError:
        await asyncio.wait([task])
        raise
