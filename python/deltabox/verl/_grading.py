"""Carries a model's work into a fork that it has never touched, and reads a reward there."""

from __future__ import annotations

import contextlib
import errno
import os
import shlex
from collections.abc import AsyncIterator, Iterator, Sequence

from .._errors import LimitExceeded
from .._raw.api import FILE_MODE, PROGRAM_MODE, Change
from .._results import Result
from .._sandbox import Checkpoint, Sandbox
from ._checkpoints import CachedCheckpoint
from ._task import Task
from ._trajectory import close_quietly

HIDDEN = "/grader"  # outside the workspace, so that nothing submitted can lie beside it or in its way

# What a model can cause by its choice of paths. It must not escape a reward that way.
_BAD_PATH = (errno.ENOENT, errno.ENOTDIR, errno.EEXIST, errno.ENAMETOOLONG, errno.ELOOP)
_TOO_LARGE = "the changed files exceed"


async def submission(box: Sandbox, start: Checkpoint, task: Task) -> list[Change]:
    """The changes that the task accepts. Of a workspace that is too large to compare, there are none."""
    try:
        diff = await box.aio.diff(start)
    except LimitExceeded as error:
        if _TOO_LARGE not in str(error):
            raise
        return []
    return [change for change in diff._changes if task.submits(os.fsdecode(change.path))]


@contextlib.asynccontextmanager
async def clean_fork(cached: CachedCheckpoint, task: Task, changes: Sequence[Change]) -> AsyncIterator[Sandbox]:
    box = await cached.fork()
    try:
        await _apply(box, changes)
        if task.hidden:
            await box.aio.files.upload(task.hidden, HIDDEN)
        yield box
    finally:
        await close_quietly(box)


async def _apply(box: Sandbox, changes: Sequence[Change]) -> None:
    """Links are left out: one could lead to the expected answers."""
    for path, old, new in changes:
        if old.mode != new.mode:  # with no old file, there may be a directory in the way
            with _skipping_bad_paths():
                await box.aio.files.remove(os.fsdecode(path))
    for path, old, new in changes:
        if new.mode in (FILE_MODE, PROGRAM_MODE):
            with _skipping_bad_paths():
                await box.aio.files.write(os.fsdecode(path), new.data)
                if new.mode == PROGRAM_MODE != old.mode:
                    await box.aio.run(f"chmod +x -- {shlex.quote(os.fsdecode(path))}")


@contextlib.contextmanager
def _skipping_bad_paths() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _BAD_PATH:
            raise


def reward_in(result: Result) -> float | None:
    """An exit code is not enough: `os._exit(0)` in the graded code would pass any test."""
    if not result.ok:
        return None
    try:
        reward = float(result.stdout.rstrip().rpartition("\n")[2])
    except ValueError:
        return None
    return reward if 0 <= reward <= 1 else None
