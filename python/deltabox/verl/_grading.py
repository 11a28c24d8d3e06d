"""Runs a task's grader where the submitted code cannot reach it, and reads a reward."""

from __future__ import annotations

import contextlib
import logging
import os
from collections.abc import AsyncIterator

from .._errors import DeltaBoxError
from .._results import Result
from .._sandbox import Sandbox
from ._checkpoints import CachedCheckpoint
from ._faults import SandboxFault, WrongConfiguration
from ._relay import Relay
from ._task import Task
from ._trajectory import close_quietly

HIDDEN = "/grader"  # outside the workspace, so that nothing submitted can lie beside it or in its way

logger = logging.getLogger("deltabox.verl")


@contextlib.asynccontextmanager
async def clean_fork(cached: CachedCheckpoint, task: Task, *, for_grader: bool) -> AsyncIterator[Sandbox]:
    async with contextlib.AsyncExitStack() as stack:
        try:
            box = await cached.fork()
            stack.push_async_callback(close_quietly, box)
            if task.hidden and for_grader:
                await _check_hidden(box, task, task.hidden)
                await box.aio.files.upload(task.hidden, HIDDEN)
        except (DeltaBoxError, OSError) as error:  # nothing of the model's is there yet
            raise SandboxFault(f"no fork could be made for grading: {type(error).__name__}: {error}") from error
        yield box


async def _check_hidden(box: Sandbox, task: Task, hidden: str) -> None:
    """A sandbox with no image sees the host's system directories, and its Python."""
    path = os.path.realpath(hidden)
    if not task.on_image and await box.aio.files.exists(path):
        raise WrongConfiguration(f"every sandbox can read `hidden` at {path}: move it to a directory that they lack")


async def run_grader(cached: CachedCheckpoint, task: Task, submission: Sandbox) -> float | None:
    if task.trust_submission:
        try:
            result = await Relay(submission, submission).run_grader(task.grade or "", task.grade_timeout)
        except (SandboxFault, WrongConfiguration) as error:  # here the submitted code can cause these too
            raise DeltaBoxError(str(error)) from error
        return _reward_in(result)
    async with clean_fork(cached, task, for_grader=True) as grader:
        relay = Relay(grader, submission)
        result = await relay.run_grader(task.grade or "", task.grade_timeout)
    if (reward := _reward_in(result)) is not None and not relay.used:
        raise WrongConfiguration(
            "the grader gave a reward without calling `submission`, so it has graded the untouched workspace. Run the"
            " submitted code as `submission COMMAND`, or set `trust_submission: true`, which lets that code read"
            f" `hidden` and forge its reward. The grader is: {task.grade}"
        )
    return reward


def _reward_in(result: Result) -> float | None:
    """An exit code is not enough: `os._exit(0)` in the graded code would pass any test."""
    with contextlib.suppress(ValueError):
        if result.ok and 0 <= (reward := float(result.stdout.rstrip().rpartition("\n")[2])) <= 1:
            return reward
    ending = "timed out" if result.timed_out else f"ended with exit code {result.exit_code}"
    logger.warning("The grader gave no reward, and %s: %s", ending, (result.stdout + result.stderr)[-1000:])
    return None
