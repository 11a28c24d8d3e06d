"""A worker's warm checkpoints. verl makes a new agent loop for each trajectory, so they are the process's."""

from __future__ import annotations

import asyncio
import contextlib
import json
import os

from .._errors import DeltaBoxError
from .._sandbox import Checkpoint, Sandbox
from .._warm import WarmCheckpoint, WarmCheckpoints
from ._task import Start

CachedCheckpoint = WarmCheckpoint[None]

_cache: WarmCheckpoints[None] = WarmCheckpoints()
# A batch may bring hundreds of setups, and together they would all pass their timeout.
_turns = asyncio.Semaphore(min(32, (os.cpu_count() or 1) + 4))


def using(start: Start, most: int) -> contextlib.AbstractContextManager[CachedCheckpoint]:
    """Builds the checkpoint unless it is there. Beyond `most`, those that nothing uses are released."""
    return _cache.using(start, lambda: _build(start), most)


async def _build(start: Start) -> tuple[Checkpoint, None]:
    async with _turns:
        with await asyncio.to_thread(Sandbox, **json.loads(start.options)) as box:
            await _set_up(box, start)
            return await box.aio.checkpoint(), None


async def _set_up(box: Sandbox, start: Start) -> None:
    # Even with no setup, this starts the shell once, rather than in each fork.
    result = await box.aio.shell(start.setup or ":", timeout=start.timeout)
    if not result.ok:
        ending = "timed out" if result.timed_out else f"ended with exit code {result.exit_code}"
        raise DeltaBoxError(f"the task's setup {ending}: {(result.stdout + result.stderr)[-2000:]}")
    if start.preload and not (execution := await box.aio.run_code(start.preload, timeout=start.timeout)).ok:
        ending = "timed out" if execution.timed_out or not execution.error else execution.error.traceback
        raise DeltaBoxError(f"the task's preload failed: {ending}")
