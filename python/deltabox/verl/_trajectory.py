"""One trajectory's sandbox, which the agent loop and the tools share."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
from collections.abc import AsyncIterator

from .._errors import DeltaBoxError
from .._methods import to_the_end
from .._sandbox import Sandbox
from ._checkpoints import CachedCheckpoint


class Trajectory:
    def __init__(self, cached: CachedCheckpoint) -> None:
        self.fault: Exception | None = None
        self._cached = cached
        # The checkpoint is built and forked while the model writes its first turn.
        self._forking = asyncio.ensure_future(cached.fork())

    async def sandbox(self) -> Sandbox:
        return await asyncio.shield(self._forking)

    async def check_machine(self) -> None:
        """Raises unless an untouched fork works."""
        box = await self._cached.fork()
        try:
            await box.aio.run(":")
        finally:
            await close_quietly(box)

    async def close(self) -> None:
        self._forking.cancel()
        await asyncio.wait([self._forking])
        if not self._forking.cancelled() and not self._forking.exception():
            await close_quietly(self._forking.result())


# verl's request ids are not unique under full_determinism, and what is put in its extra_fields crosses Ray.
current: contextvars.ContextVar[Trajectory | None] = contextvars.ContextVar("deltabox_trajectory", default=None)


@contextlib.asynccontextmanager
async def begin(cached: CachedCheckpoint) -> AsyncIterator[Trajectory]:
    trajectory = Trajectory(cached)
    token = current.set(trajectory)
    try:
        yield trajectory
    finally:
        current.reset(token)
        await to_the_end(trajectory.close())


async def close_quietly(box: Sandbox) -> None:
    """If its engine has died, so has the sandbox, and the first error says more."""
    with contextlib.suppress(DeltaBoxError):
        await box.aio.close()
