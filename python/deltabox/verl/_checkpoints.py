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
class CachedCheckpoint:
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


_cache: dict[Start, CachedCheckpoint] = {}  # the least recently used comes first


@contextlib.contextmanager
def using(start: Start, most: int) -> Iterator[CachedCheckpoint]:
    """Builds the checkpoint unless it is there. Beyond `most`, those that nothing uses are released."""
    cached = _cache.pop(start, None)
    if cached is None or cached.broken or (cached.built.done() and cached.built.exception()):
        if cached and not cached.users:
            _release(cached)
        cached = CachedCheckpoint(start, _threads.submit(_build, start))
    _cache[start] = cached
    cached.users += 1
    _trim(most)
    try:
        yield cached
    finally:
        cached.users -= 1
        if not cached.users and _cache.get(start) is not cached:
            _release(cached)
        _trim(most)


def _trim(most: int) -> None:
    unused = [start for start, cached in _cache.items() if not cached.users]
    for start in unused[: max(len(_cache) - most, 0)]:
        _release(_cache.pop(start))


def _release(cached: CachedCheckpoint) -> None:
    def release() -> None:
        if not cached.built.exception():
            with contextlib.suppress(DeltaBoxError):  # it went with its store
                cached.built.result().release()

    if not cached.built.cancel():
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
