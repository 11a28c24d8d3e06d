"""A worker's warm checkpoints. verl makes a new agent loop for each trajectory, so they are the process's."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import json
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from .._errors import CheckpointNotFound, CorruptCheckpoint, DeltaBoxError, SandboxClosed
from .._sandbox import Checkpoint, Sandbox
from ._task import Start

# Not the event loop's own threads: verl tokenizes in those, and a slow setup would hold up every trajectory.
_threads = ThreadPoolExecutor(thread_name_prefix="deltabox-verl")


@dataclasses.dataclass
class Warm:
    """A checkpoint that is built, or on its way."""

    start: Start
    built: Future[Checkpoint]
    users: int = 0
    broken: bool = False

    async def checkpoint(self) -> Checkpoint:
        # One trajectory's cancellation must not end what its siblings wait for.
        return await asyncio.shield(asyncio.wrap_future(self.built))

    async def fork(self) -> Sandbox:
        built = self.built
        try:
            [box] = await (await self.checkpoint()).aio.fork()
        except (SandboxClosed, CheckpointNotFound):  # it went with its engine, perhaps many steps ago
            if self.built is built:
                self.built = _threads.submit(_build, self.start)
            [box] = await (await self.checkpoint()).aio.fork()
        except CorruptCheckpoint:
            self.broken = True
            raise
        return box


_warm: dict[Start, Warm] = {}  # the least recently used comes first


@contextlib.contextmanager
def using(start: Start, most: int) -> Iterator[Warm]:
    """Builds the checkpoint unless it is there. Beyond `most`, those that nothing uses are released."""
    warm = _warm.pop(start, None)
    if warm is None or warm.broken or (warm.built.done() and warm.built.exception()):
        if warm and not warm.users:
            _release(warm)
        warm = Warm(start, _threads.submit(_build, start))
    _warm[start] = warm
    warm.users += 1
    _trim(most)
    try:
        yield warm
    finally:
        warm.users -= 1
        if not warm.users and _warm.get(start) is not warm:
            _release(warm)
        _trim(most)


def _trim(most: int) -> None:
    idle = [start for start, warm in _warm.items() if not warm.users]
    for start in idle[: max(len(_warm) - most, 0)]:
        _release(_warm.pop(start))


def _release(warm: Warm) -> None:
    def release() -> None:
        if not warm.built.exception():
            with contextlib.suppress(DeltaBoxError):  # it went with its store
                warm.built.result().release()

    if not warm.built.cancel():
        _threads.submit(release)


def _build(start: Start) -> Checkpoint:
    with Sandbox(**json.loads(start.options)) as box:
        # Even with no setup, this starts the shell once, rather than in each fork.
        result = box.shell(start.setup or ":", timeout=start.timeout)
        if not result.ok:
            ending = "timed out" if result.timed_out else f"ended with exit code {result.exit_code}"
            raise DeltaBoxError(f"the task's setup {ending}: {(result.stdout + result.stderr)[-2000:]}")
        if start.preload and not (execution := box.run_code(start.preload, timeout=start.timeout)).ok:
            ending = "timed out" if execution.timed_out or not execution.error else execution.error.traceback
            raise DeltaBoxError(f"the task's preload failed: {ending}")
        return box.checkpoint()
