"""verl's tool agent loop, with a sandbox around it and a reward after it."""

# mypy: disable-error-code="import-not-found, import-untyped"

from __future__ import annotations

import logging
import time
from collections.abc import Mapping, Sequence
from typing import Any

from verl.experimental.agent_loop.agent_loop import AgentLoopOutput
from verl.experimental.agent_loop.tool_agent_loop import AgentData, AgentState, ToolAgentLoop

from .. import _arguments as arguments
from .._errors import DeltaBoxError, HostUnsupported
from .._raw.api import Change
from .._sandbox import Sandbox
from . import _checkpoints, _grading, _groups, _trajectory
from ._checkpoints import CachedCheckpoint
from ._task import Task, read_task
from ._trajectory import SandboxFault, Trajectory

logger = logging.getLogger("deltabox.verl")


class SandboxAgentLoop(ToolAgentLoop):  # type: ignore[misc]
    """Runs a trajectory in a fork of its task's warm checkpoint, and grades it in another.

    `task` has the defaults for each row's `extra_info.task`. A worker keeps `max_checkpoints` warm checkpoints, or as
    many as are in use if that is more.
    """

    def __init__(
        self, *args: Any, task: Mapping[str, Any] | None = None, max_checkpoints: int = 16, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self._defaults = task
        self._max_checkpoints = arguments.integer("max_checkpoints", max_checkpoints, lowest=0)

    async def run(self, sampling_params: dict[str, Any], **kwargs: Any) -> AgentLoopOutput:
        task = read_task(self._defaults, kwargs)
        if task.grade is None and type(self).grade is SandboxAgentLoop.grade:
            raise ValueError("a task needs `grade`: a command that prints the reward")
        with _groups.joining(kwargs.get("uid", task)) as member:
            with _checkpoints.using(task.start, self._max_checkpoints) as cached:
                async with _trajectory.begin(cached) as trajectory:
                    output = await super().run(sampling_params, **kwargs)
                    began = time.perf_counter()
                    try:
                        output.reward_score = await self._reward(trajectory, cached, task, kwargs)
                    except HostUnsupported:
                        raise  # every trajectory would fail alike
                    except (DeltaBoxError, OSError) as error:
                        trajectory.fault = error
                    output.metrics.compute_score = time.perf_counter() - began
            fault = f"{type(trajectory.fault).__name__}: {trajectory.fault}" if trajectory.fault else ""
            if not fault:
                member.report(output.reward_score)
            elif "session_id" in kwargs:
                # The v1 trainer leaves a trajectory that raises out of its batch. The older one would stop.
                raise SandboxFault(fault) from trajectory.fault
            else:
                logger.error("A trajectory is masked out of training: %s", fault)
                output.response_mask = [0] * len(output.response_mask)
                output.reward_score = await member.neutral_reward()
        output.extra_fields["deltabox_fault"] = fault
        output.extra_fields.setdefault("reward_extra_info", {})["deltabox_faulted"] = float(bool(fault))
        return output

    async def grade(self, sandbox: Sandbox, row: Mapping[str, Any]) -> float | None:
        """The reward for the submission in a clean fork, or None if grading gave none. Subclasses may override it."""
        task = read_task(self._defaults, row)
        result = await sandbox.aio.shell(task.grade or "", timeout=task.grade_timeout)
        reward = _grading.reward_in(result)
        if reward is None:
            ending = "timed out" if result.timed_out else f"ended with exit code {result.exit_code}"
            logger.warning("The grader gave no reward, and %s: %s", ending, (result.stdout + result.stderr)[-1000:])
        return reward

    async def _handle_processing_tools_state(self, agent_data: AgentData) -> AgentState:
        state = await super()._handle_processing_tools_state(agent_data)
        trajectory = _trajectory.current.get()
        return AgentState.TERMINATED if trajectory and trajectory.fault else state

    async def _reward(
        self, trajectory: Trajectory, cached: CachedCheckpoint, task: Task, row: Mapping[str, Any]
    ) -> float:
        if trajectory.fault:
            raise trajectory.fault
        changes = await _grading.submission(await trajectory.sandbox(), await cached.checkpoint(), task)
        await trajectory.close()

        async def graded(changes: Sequence[Change]) -> float | None:
            async with _grading.clean_fork(cached, task, changes) as box:
                return await self.grade(box, row)

        if (reward := await graded(changes)) is not None:
            return float(reward)
        # Either the submission broke the grader, or it does not work at all.
        if changes and await graded([]) is not None:
            return 0.0
        raise DeltaBoxError("the grader gives no reward even for the untouched workspace")
