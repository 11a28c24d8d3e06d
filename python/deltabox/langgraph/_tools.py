"""Tools for a model, and the text that they answer with."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

from langchain_core.tools import BaseTool, StructuredTool, ToolException

from .. import _arguments as arguments
from .._results import Execution, Result
from ._pool import Pool
from ._run import arun_in_transaction, current, run_in_transaction


def ready_tools(pool: Pool, timeout: float | None, max_output: int) -> list[BaseTool]:
    def bash(command: str) -> str:
        """Run a command in bash. It starts in /workspace, and keeps its directory, variables and jobs between calls."""
        return _of_command(current().shell(command, timeout=timeout))

    async def abash(command: str) -> str:
        return _of_command(await current().aio.shell(command, timeout=timeout))

    def python(code: str) -> str:
        """Run Python code. Variables are kept between calls. Returns the output and the last expression's value."""
        return _of_code(current().run_code(code, timeout=timeout))

    async def apython(code: str) -> str:
        return _of_code(await current().aio.run_code(code, timeout=timeout))

    def read_file(path: str) -> str:
        """Read a text file. A relative path starts at /workspace."""
        return current().files.read(path, errors="replace")

    async def aread_file(path: str) -> str:
        return await current().aio.files.read(path, errors="replace")

    def write_file(path: str, content: str) -> str:
        """Write a whole text file, and make the directories above it. A relative path starts at /workspace."""
        current().files.write(path, content)
        return f"Wrote {path}"

    async def awrite_file(path: str, content: str) -> str:
        await current().aio.files.write(path, content)
        return f"Wrote {path}"

    tool = functools.partial(_tool, pool, max_output)
    return [tool(bash, abash), tool(python, apython), tool(read_file, aread_file), tool(write_file, awrite_file)]


def _tool(pool: Pool, max_output: int, plain: Callable[..., str], coroutine: Callable[..., Awaitable[str]]) -> BaseTool:
    def answer(given: dict[str, Any]) -> str:
        with _told_to_the_model():
            return plain(**given)

    async def aanswer(given: dict[str, Any]) -> str:
        with _told_to_the_model():
            return await coroutine(**given)

    def run(**given: Any) -> str:
        return _shortened(run_in_transaction(pool, lambda: answer(given)), max_output)

    async def arun(**given: Any) -> str:
        return _shortened(await arun_in_transaction(pool, lambda: aanswer(given)), max_output)

    described = StructuredTool.from_function(plain, handle_tool_error=True)
    return described.model_copy(update={"func": run, "coroutine": arun})


@contextlib.contextmanager
def _told_to_the_model() -> Iterator[None]:
    """A missing file or a NUL in a command is the model's to mend. A fault of the sandbox stops the graph."""
    try:
        yield
    except (OSError, ValueError) as error:
        raise ToolException(f"{type(error).__name__}: {error}") from error


def _of_command(result: Result) -> str:
    status = f"[exit code {result.exit_code}]" if result.exit_code else ""
    return joined(result.stdout, result.stderr, status, *limit_notices(result)) or "[no output]"


def _of_code(execution: Execution) -> str:
    ending = execution.error.traceback or execution.error.name if execution.error else execution.text or ""
    return joined(execution.stdout, execution.stderr, ending, *limit_notices(execution)) or "[no output]"


def limit_notices(outcome: Result | Execution) -> Iterator[str]:
    if outcome.timed_out:
        yield "[timed out]"
    if outcome.exceeded:
        yield f"[reached the sandbox's {outcome.exceeded} limit]"


def joined(*parts: str) -> str:
    """Each part starts on a line of its own."""
    text = ""
    for part in filter(None, parts):
        text += part if not text or text.endswith("\n") else "\n" + part
    return text


def _shortened(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    head = limit // 2
    return f"{text[:head]}\n[{len(text) - limit} characters left out]\n{text[head - limit :]}"


def seconds(name: str, value: float) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise arguments.wrong_type(name, "a number of seconds", value)
    if not value >= 0:
        raise ValueError(f"{name} must not be negative, but is {value}")
    return value
