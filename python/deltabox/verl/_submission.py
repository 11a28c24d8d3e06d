"""Carries a model's work into a fork that it has never touched."""

from __future__ import annotations

import contextlib
import errno
import logging
import os
import shlex
from collections.abc import Iterator, Sequence

from .._raw import api
from .._raw.api import FILE_MODE, PROGRAM_MODE, Change
from .._sandbox import Checkpoint, Sandbox
from ._task import Task

# What a model can cause by its choice of paths. The other files still count.
_BAD_PATH = (errno.ENOENT, errno.ENOTDIR, errno.EEXIST, errno.ENAMETOOLONG, errno.ELOOP)

logger = logging.getLogger("deltabox.verl")


async def collect(box: Sandbox, start: Checkpoint, task: Task) -> list[Change]:
    """The changes that the task accepts. Git has no say in them."""
    options = api.RawDiffOptions(paths=[os.fsencode(root) for root in task.roots()])
    diff = await api.raw_diff(box._handle, start._handle, options).wait_async()
    if diff.names:
        logger.warning("A submission is too large, so these are left out: %s", [*map(os.fsdecode, diff.names[:10])])
    return [change for change in diff.changes if task.submits(os.fsdecode(change.path))]


async def apply(box: Sandbox, changes: Sequence[Change]) -> None:
    """Links are left out: under `trust_submission`, one could lead to the expected answers."""
    for change in changes:
        if change.old.mode != change.new.mode:  # with no old file, there may be a directory in the way
            with _skipping_bad_paths():
                await box.aio.files.remove(os.fsdecode(change.path))
    for change in changes:
        if change.new.mode in (FILE_MODE, PROGRAM_MODE):
            with _skipping_bad_paths():
                await box.aio.files.write(path := os.fsdecode(change.path), change.new.data)
                if change.new.mode == PROGRAM_MODE != change.old.mode:
                    await box.aio.run(f"chmod +x -- {shlex.quote(path)}")


@contextlib.contextmanager
def _skipping_bad_paths() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _BAD_PATH:
            raise
