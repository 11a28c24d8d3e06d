"""A backend for deepagents, whose file tools and `execute` then work in a sandbox."""

from __future__ import annotations

import uuid
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

try:
    from deepagents.backends.protocol import (
        ExecuteOffloadResult,
        ExecuteResponse,
        FileDownloadResponse,
        FileUploadResponse,
    )
    from deepagents.backends.sandbox import BaseSandbox
    from deepagents.graph import DeepAgentState
except ImportError as error:
    raise ImportError(f"{__name__} needs `pip install 'deepagents>=0.7'`: {error}") from error

from .. import _arguments as arguments
from .._results import Result
from .._sandbox import Sandbox
from ._answers import joined, limit_notices
from ._run import arun_in_transaction, atake_notice, current, run_in_transaction, take_notice
from ._sandboxes import Sandboxes
from ._state import SandboxState
from ._streaming import output_streamer
from ._tools import seconds

__all__ = ["DeepSandboxState", "SandboxBackend"]

T = TypeVar("T")

_ERROR_CODES = {
    FileNotFoundError: "file_not_found",
    PermissionError: "permission_denied",
    IsADirectoryError: "is_directory",
    NotADirectoryError: "invalid_path",
    ValueError: "invalid_path",
}


class DeepSandboxState(DeepAgentState, SandboxState):
    """The `state_schema` for `create_deep_agent`, which hands it on to its subagents."""


class SandboxBackend(BaseSandbox):
    """Works in the running thread's sandbox if given a `Sandboxes`, or else always in the one `Sandbox`.

    `timeout` is for commands that name none.
    """

    def __init__(self, sandboxes: Sandboxes | Sandbox, *, timeout: float | None = 120) -> None:
        if not isinstance(sandboxes, Sandboxes | Sandbox):
            raise arguments.wrong_type("sandboxes", "a Sandboxes or a Sandbox", sandboxes)
        self._source = sandboxes
        self._timeout = None if timeout is None else seconds("timeout", timeout)
        self._id = f"deltabox-{uuid.uuid4().hex}"

    @property
    def id(self) -> str:
        return self._id

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        return _response(self._use(lambda box: box.run(_merged(command), timeout=self._limit(timeout))))

    async def aexecute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        return _response(await self._ause(lambda box: box.aio.run(_merged(command), timeout=self._limit(timeout))))

    # Only the model's `execute` tool comes this way. The file tools parse what `execute` gives, so it adds nothing.
    def execute_with_offload(
        self, command: str, capture_path: str, *, timeout: int | None = None, **limits: Any
    ) -> ExecuteOffloadResult:
        def work(box: Sandbox) -> ExecuteResponse:
            notice = take_notice()
            return _response(
                box.run(_merged(command), timeout=self._limit(timeout), on_output=output_streamer()), notice
            )

        if self.enable_capture_offload:
            return super().execute_with_offload(command, capture_path, timeout=timeout, **limits)
        return ExecuteOffloadResult(offloaded=False, response=self._use(work))

    async def aexecute_with_offload(
        self, command: str, capture_path: str, *, timeout: int | None = None, **limits: Any
    ) -> ExecuteOffloadResult:
        async def work(box: Sandbox) -> ExecuteResponse:
            notice = await atake_notice()
            result = await box.aio.run(_merged(command), timeout=self._limit(timeout), on_output=output_streamer())
            return _response(result, notice)

        if self.enable_capture_offload:
            return await super().aexecute_with_offload(command, capture_path, timeout=timeout, **limits)
        return ExecuteOffloadResult(offloaded=False, response=await self._ause(work))

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        def upload(box: Sandbox, path: str, content: bytes) -> FileUploadResponse:
            try:
                box.files.write(_absolute(path), content)
            except (OSError, ValueError) as error:
                return FileUploadResponse(path, _code(error))
            return FileUploadResponse(path)

        return self._use(lambda box: [upload(box, *file) for file in files])

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        def download(box: Sandbox, path: str) -> FileDownloadResponse:
            try:
                return FileDownloadResponse(path, box.files.read_bytes(_absolute(path)))
            except (OSError, ValueError) as error:
                return FileDownloadResponse(path, error=_code(error))

        return self._use(lambda box: [download(box, path) for path in paths])

    def _limit(self, timeout: int | None) -> float | None:
        return self._timeout if timeout is None else timeout or None  # in deepagents, 0 is no limit

    def _use(self, work: Callable[[Sandbox], T]) -> T:
        if isinstance(self._source, Sandbox):
            return work(self._source)
        return run_in_transaction(self._source._pool, lambda: work(current()))

    async def _ause(self, work: Callable[[Sandbox], Awaitable[T]]) -> T:
        if isinstance(self._source, Sandbox):
            return await work(self._source)
        return await arun_in_transaction(self._source._pool, lambda: work(current()))


def _merged(command: str) -> str:
    """There is one `output`, and this keeps both streams in their order."""
    return "exec 2>&1; " + command


def _response(result: Result, notice: str = "") -> ExecuteResponse:
    exit_code = 124 if result.timed_out else result.exit_code  # as timeout(1) has it
    return ExecuteResponse(
        joined(notice, result.stdout, result.stderr, *limit_notices(result)), exit_code, result.truncated
    )


def _absolute(path: str) -> str:
    if not path.startswith("/"):
        raise ValueError("deepagents' paths are absolute")
    return path


def _code(error: Exception) -> str:
    return _ERROR_CODES.get(type(error)) or str(error)
