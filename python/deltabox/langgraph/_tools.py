"""Tools for a model."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

from langchain_core.tools import BaseTool, StructuredTool, ToolException

from .. import _arguments as arguments
from .._errors import InterpreterBusy, TooLarge
from ._answers import Answer, Content, of_code, of_command, of_file
from ._lost import with_notice
from ._pool import Pool
from ._run import arun_in_transaction, atake_notice, current, run_in_transaction, take_notice
from ._streaming import output_streamer

_RESTARTED = Answer(
    "[This code was not run. Earlier code was still running, so the interpreter has been restarted, and its variables "
    "and imports are gone. Files and other processes are intact.]"
)
_NEW_SHELL = "[An earlier command still holds the shell, so this ran in a new one, without its directory or variables.]"


def ready_tools(pool: Pool, timeout: float | None, max_output: int, images: bool) -> list[BaseTool]:
    def options() -> dict[str, Any]:
        return {"timeout": timeout, "on_output": output_streamer()}

    def bash(command: str) -> Answer:
        """Run a command in bash. It starts in {workdir}, and keeps its directory, variables and jobs between calls."""
        try:
            return of_command(current().shell(command, **options()))
        except InterpreterBusy:
            return of_command(current().run(command, **options()), _NEW_SHELL)

    async def abash(command: str) -> Answer:
        try:
            return of_command(await current().aio.shell(command, **options()))
        except InterpreterBusy:
            return of_command(await current().aio.run(command, **options()), _NEW_SHELL)

    def python(code: str) -> Answer:
        """Run Python code. Variables are kept between calls. Returns the output, the last value and any plots."""
        try:
            return of_code(current().run_code(code, **options()))
        except InterpreterBusy:
            current().restart_interpreter()
            return _RESTARTED

    async def apython(code: str) -> Answer:
        try:
            return of_code(await current().aio.run_code(code, **options()))
        except InterpreterBusy:
            await current().aio.restart_interpreter()
            return _RESTARTED

    def read_file(path: str) -> Answer:
        """Read a text file, or a PNG or JPEG image. A relative path starts at {workdir}."""
        return of_file(current().files.read_bytes(path))

    async def aread_file(path: str) -> Answer:
        return of_file(await current().aio.files.read_bytes(path))

    def write_file(path: str, content: str) -> Answer:
        """Write a whole text file, and make the directories above it. A relative path starts at {workdir}."""
        current().files.write(path, content)
        return Answer(f"Wrote {path}")

    async def awrite_file(path: str, content: str) -> Answer:
        await current().aio.files.write(path, content)
        return Answer(f"Wrote {path}")

    tool = functools.partial(_tool, pool, lambda answer: answer.content(max_output, images))
    return [tool(bash, abash), tool(python, apython), tool(read_file, aread_file), tool(write_file, awrite_file)]


def _tool(
    pool: Pool,
    show: Callable[[Answer], Content],
    plain: Callable[..., Answer],
    coroutine: Callable[..., Awaitable[Answer]],
) -> BaseTool:
    def answer(given: dict[str, Any]) -> Content:
        notice = take_notice()
        with _told_to_the_model(notice):
            return with_notice(notice, show(plain(**given)))

    async def aanswer(given: dict[str, Any]) -> Content:
        notice = await atake_notice()
        with _told_to_the_model(notice):
            return with_notice(notice, show(await coroutine(**given)))

    def run(**given: Any) -> Content:
        return run_in_transaction(pool, lambda: answer(given))

    async def arun(**given: Any) -> Content:
        return await arun_in_transaction(pool, lambda: aanswer(given))

    described = StructuredTool.from_function(plain, handle_tool_error=True)
    description = described.description.replace("{workdir}", pool.workdir)
    return described.model_copy(update={"description": description, "func": run, "coroutine": arun})


@contextlib.contextmanager
def _told_to_the_model(notice: str) -> Iterator[None]:
    """A missing file or a NUL in a command is the model's to mend. A fault of the sandbox stops the graph."""
    try:
        yield
    except (OSError, ValueError, TooLarge) as error:
        raise ToolException(with_notice(notice, f"{type(error).__name__}: {error}")) from error


def seconds(name: str, value: float) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise arguments.wrong_type(name, "a number of seconds", value)
    if not value >= 0:
        raise ValueError(f"{name} must not be negative, but is {value}")
    return value
