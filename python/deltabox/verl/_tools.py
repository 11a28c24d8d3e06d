"""The tools that a model calls."""

# mypy: disable-error-code="import-not-found, import-untyped"

from __future__ import annotations

from typing import Any, ClassVar

from verl.tools.base_tool import BaseTool
from verl.tools.schemas import OpenAIFunctionToolSchema, ToolResponse
from verl.utils.rollout_trace import rollout_trace_op

from .. import _arguments as arguments
from .._errors import InterpreterBusy
from .._results import Execution, Result
from .._sandbox import Sandbox
from . import _trainer
from ._faults import may_be_the_models
from ._trajectory import current


class _SandboxTool(BaseTool):  # type: ignore[misc]
    _default_name: ClassVar[str]
    _description: ClassVar[str]
    _parameter: ClassVar[str]

    def __init__(self, config: dict[str, Any], tool_schema: OpenAIFunctionToolSchema | None = None) -> None:
        if unknown := set(config) - {"type", "timeout"}:
            raise ValueError(f"{type(self).__name__} has no option {', '.join(map(repr, sorted(unknown)))}")
        self._timeout = config.get("timeout", 60)
        arguments.milliseconds(self._timeout)
        if tool_schema and self._parameter not in tool_schema.function.parameters.properties:
            raise ValueError(f"the schema of {type(self).__name__} must have the parameter {self._parameter!r}")
        super().__init__(config, tool_schema or self.get_openai_tool_schema())

    def get_openai_tool_schema(self) -> OpenAIFunctionToolSchema:
        properties = {self._parameter: {"type": "string", "description": f"The {self._parameter} to run."}}
        parameters = {"type": "object", "properties": properties, "required": [self._parameter]}
        function = {"name": self._default_name, "description": self._description, "parameters": parameters}
        return OpenAIFunctionToolSchema.model_validate({"type": "function", "function": function})

    @rollout_trace_op  # type: ignore[untyped-decorator]
    async def execute(
        self, instance_id: str, parameters: dict[str, Any], **kwargs: Any
    ) -> tuple[ToolResponse, float, dict[str, Any]]:
        return ToolResponse(text=await self._answer(parameters)), 0.0, {}

    async def release(self, instance_id: str, **kwargs: Any) -> None:
        # verl shows the model what `create` and `execute` raise, and trains on. Only this error reaches the user.
        if current.get() is None:
            async with _trainer.stopping_at(RuntimeError):
                raise RuntimeError(
                    f"{type(self).__name__} works only under deltabox.verl.SandboxAgentLoop: check agent_name"
                )

    async def _answer(self, parameters: object) -> str:
        source = parameters.get(self._parameter) if isinstance(parameters, dict) else None
        if not isinstance(source, str):
            return f"Error: the argument {self._parameter!r} must be given, as a string."
        if (trajectory := current.get()) is None:
            return ""
        try:
            box = await trajectory.sandbox()
            try:
                return await self._run(box, source)
            except Exception as error:  # the model may have sent a NUL, removed bash, or used up its processes
                if not may_be_the_models(error):
                    raise
                await trajectory.check_machine()
                return f"Error: {error}"
        except Exception as error:
            trajectory.fault = trajectory.fault or error
            return "Error: the sandbox has failed."

    async def _run(self, box: Sandbox, source: str) -> str:
        raise NotImplementedError

    def _report(self, outcome: Result | Execution, *rest: str | None) -> str:
        """How it ended comes last, which survives verl's default cut in the middle."""
        parts = [outcome.stdout, outcome.stderr, *rest]
        if outcome.timed_out:
            parts.append(f"[timed out after {self._timeout:g} seconds]")
        if outcome.exceeded:
            parts.append(f"[the {outcome.exceeded} limit was reached]")
        return "\n".join(part.removesuffix("\n") for part in parts if part) or "[no output]"


class BashTool(_SandboxTool):
    """Runs `command` in the trajectory's bash, which keeps its state from call to call."""

    _default_name = "bash"
    _description = "Runs a command in bash. The directory and the variables stay from call to call."
    _parameter = "command"

    async def _run(self, box: Sandbox, source: str) -> str:
        result = await box.aio.shell(source, timeout=self._timeout)
        return self._report(
            result, f"[exit code {result.exit_code}]" if result.exit_code and not result.timed_out else ""
        )


class PythonTool(_SandboxTool):
    """Runs `code` in the trajectory's interpreter, which keeps its state from call to call."""

    _default_name = "python"
    _description = "Runs Python code, and shows the value of its last expression. Variables stay from call to call."
    _parameter = "code"

    async def _run(self, box: Sandbox, source: str) -> str:
        restart = None
        try:
            execution = await box.aio.run_code(source, timeout=self._timeout)
        except InterpreterBusy:  # the model has no other way out
            await box.aio.restart_interpreter()
            restart = "[earlier code could not be stopped, so this ran in a new interpreter, without the old variables]"
            execution = await box.aio.run_code(source, timeout=self._timeout)
        return self._report(execution, execution.text, execution.error.traceback if execution.error else None, restart)
