"""verl's tool agent loop, with a sandbox around it and a reward after it."""

# mypy: disable-error-code="import-not-found, import-untyped"

from __future__ import annotations

import logging
import statistics
import time
from collections.abc import Mapping, Sequence
from typing import Any

from verl.experimental.agent_loop.agent_loop import AgentLoopOutput
from verl.experimental.agent_loop.tool_agent_loop import AgentData, AgentState, ToolAgentLoop

from .. import _arguments as arguments
from .._errors import HostUnsupported
from .._raw.api import Change
from .._sandbox import Sandbox
from . import _checkpoints, _grading, _groups, _submission, _trainer, _trajectory
from ._faults import SandboxFault, WrongConfiguration, may_be_the_models
from ._task import Task, read_task
from ._trajectory import Trajectory

logger = logging.getLogger("deltabox.verl")


class SandboxAgentLoop(ToolAgentLoop):  # type: ignore[misc]
    """Runs a trajectory in a fork of its task's warm checkpoint, and grades it in others.

    `task` has the defaults for each row's `extra_info.task`. A worker keeps `max_checkpoints` warm checkpoints, or as
    many as are in use if that is more.
    """

    def __init__(
        self, *args: Any, task: Mapping[str, Any] | None = None, max_checkpoints: int = 16, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self._defaults = task
        self._max_checkpoints = max_checkpoints  # checked in `run`, which can stop the trainer

    async def run(self, sampling_params: dict[str, Any], **kwargs: Any) -> AgentLoopOutput:
        async with _trainer.stopping_at(ValueError, TypeError):
            task = self._task_of(kwargs)
            most = arguments.integer("max_checkpoints", self._max_checkpoints, lowest=0)
        with _groups.joining(prompt := kwargs.get("uid", task)) as member:
            with _checkpoints.using(task.start, most) as self._cached:
                async with _trajectory.begin(self._cached) as trajectory:
                    output = await super().run(sampling_params, **kwargs)
                    began = time.perf_counter()
                    async with _trainer.stopping_at():
                        reward = await self._reward(trajectory, task, kwargs)
                        fault = f"{type(trajectory.fault).__name__}: {trajectory.fault}" if trajectory.fault else ""
                        _trainer.health.note(prompt, fault)
                    output.metrics.compute_score = time.perf_counter() - began
            if reward is not None:
                member.report(reward)
                rewards = [reward]
            elif "session_id" in kwargs:
                # The v1 trainer leaves a trajectory that raises out of its batch. The older one would stop.
                raise SandboxFault(fault) from trajectory.fault
            else:
                logger.error("A trajectory is masked out of training: %s", fault)
                output.response_mask = [0] * len(output.response_mask)
                # Their mean moves neither GRPO's baseline nor DAPO's test for a group that is all alike.
                rewards = await member.others() or [0.0]
        output.reward_score = statistics.mean(rewards)
        output.extra_fields["deltabox_fault"] = fault
        output.extra_fields.setdefault("reward_extra_info", {}).update(
            score=output.reward_score,
            acc=statistics.mean(float(reward >= 1) for reward in rewards),
            deltabox_faulted=float(bool(fault)),
        )
        return output

    async def grade(self, sandbox: Sandbox, row: Mapping[str, Any]) -> float | None:
        """The reward for the submission in a clean fork, or None if grading gave none. Subclasses may override it."""
        return await _grading.run_grader(self._cached, self._task_of(row), sandbox)

    def _task_of(self, row: Mapping[str, Any]) -> Task:
        task = read_task(self._defaults, row)
        if task.grade is None and type(self).grade is SandboxAgentLoop.grade:
            raise ValueError("a task needs `grade`: a command that prints the reward")
        if task.grade is None and task.hidden and not task.trust_submission:
            raise ValueError(
                "only a `grade` command gets `hidden`, and the sandbox that grade() is given has no /grader. Read the"
                " files on the host, or set `trust_submission: true`, which lets the submitted code read them"
            )
        return task

    async def _handle_processing_tools_state(self, agent_data: AgentData) -> AgentState:
        state = await super()._handle_processing_tools_state(agent_data)
        trajectory = _trajectory.current.get()
        return AgentState.TERMINATED if trajectory and trajectory.fault else state

    async def _reward(self, trajectory: Trajectory, task: Task, row: Mapping[str, Any]) -> float | None:
        """None if the trajectory has a fault, which this then records."""
        try:
            await trajectory.sandbox()
        except (ValueError, TypeError) as error:  # from the arguments of Sandbox()
            raise WrongConfiguration(str(error)) from error
        except HostUnsupported:
            raise  # every trajectory would fail alike
        except Exception as error:
            trajectory.fault = error
        if trajectory.fault:
            return None
        try:
            return await self._judge(trajectory, task, row)
        except WrongConfiguration:
            raise
        except Exception as error:
            trajectory.fault = error
            return None

    async def _judge(self, trajectory: Trajectory, task: Task, row: Mapping[str, Any]) -> float:
        async def graded(changes: Sequence[Change]) -> float | None:
            async with _grading.clean_fork(self._cached, task, for_grader=task.trust_submission) as box:
                await _submission.apply(box, changes)
                return await self.grade(box, row)

        changes = None
        try:
            changes = await _submission.collect(await trajectory.sandbox(), await self._cached.checkpoint(), task)
            await trajectory.close()
            if (reward := await graded(changes)) is not None:
                return float(reward)
        except Exception as error:
            if changes == [] or not may_be_the_models(error):
                raise
            logger.warning("A submission could not be graded: %r", error)
        await trajectory.close()
        # Either the submission broke the grading, or that does not work at all.
        if changes != [] and await graded([]) is not None:
            return 0.0
        raise SandboxFault("the grader gives no reward even for the untouched workspace")
