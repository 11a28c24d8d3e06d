"""Serves the `submission` command. Arguments and input go one way, output and an exit code the other, and no more."""

from __future__ import annotations

import asyncio
import os
import shlex
from collections.abc import Coroutine
from pathlib import Path
from typing import Any

from .._results import Result
from .._sandbox import Sandbox
from ._faults import SandboxFault, WrongConfiguration

_HOME = "/tmp/.deltabox-submission"
_CLIENT = Path(__file__).with_name("submission.sh").read_text()
# It also prints the directory and the variables that the task's setup left, which the submission's commands get too.
_INSTALL = f"""mkdir -p {_HOME} && mkfifo {_HOME}/calls && printf %s {shlex.quote(_CLIENT)} >{_HOME}/submission &&
chmod +x {_HOME}/submission && printf '%s\\0' "$PWD" && env -0 && export PATH={_HOME}:$PATH"""
_TIMED_OUT = 124  # as from timeout(1)


class Relay:
    def __init__(self, grader: Sandbox, submission: Sandbox) -> None:
        self.used = False
        self._grader, self._submission = grader, submission
        self._tasks: set[asyncio.Task[None]] = set()
        self._failure: asyncio.Future[BaseException] = asyncio.get_running_loop().create_future()

    async def run_grader(self, command: str, timeout: float) -> Result:
        """A call that cannot be served raises here, since the grader would take it for a wrong answer."""
        await self._install()
        self._spawn(self._listen())
        grading = asyncio.ensure_future(self._grader.aio.shell(command, timeout=timeout))
        either: list[asyncio.Future[Any]] = [grading, self._failure]
        try:
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            if self._failure.done():
                raise self._failure.result()
            return grading.result()
        finally:
            for task in (tasks := [grading, *self._tasks]):
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _install(self) -> None:
        installed = await self._grader.aio.shell(_INSTALL)
        if installed.exit_code:
            raise SandboxFault(f"the `submission` command could not be installed: {installed.stderr}")
        self._directory, *variables = _fields(installed.stdout_bytes)
        self._environment = dict(variable.split("=", 1) for variable in variables)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := asyncio.ensure_future(work))
        task.add_done_callback(self._finished)

    def _finished(self, task: asyncio.Task[None]) -> None:
        self._tasks.remove(task)
        if not task.cancelled() and (error := task.exception()) and not self._failure.done():
            self._failure.set_result(error)

    async def _listen(self) -> None:
        # Open for writing too, so that it outlasts each caller.
        listener, unfinished = await self._grader.aio.start(f"exec cat <>{_HOME}/calls"), ""
        while text := await listener.aio.read(None):
            *calls, unfinished = (unfinished + text).split("\n")
            for call in calls:
                self.used = True
                self._spawn(self._serve(call))
        raise SandboxFault("the grader has killed the process that serves `submission`")

    async def _serve(self, call: str) -> None:
        files = self._grader.aio.files
        seconds, *command = _fields(await files.read_bytes(f"{call}/request"))
        result = await self._submission.aio.run(
            f"exec {shlex.join(command)}",
            timeout=_timeout(seconds),
            cwd=self._directory,
            env=self._environment,
            stdin=await files.read_bytes(f"{call}/stdin"),
        )
        await files.write(f"{call}/stdout", result.stdout_bytes)
        await files.write(f"{call}/stderr", result.stderr_bytes)
        # The caller may have been killed, and `<>` waits for no reader.
        await self._grader.aio.run(f"echo {_status(result)} 1<>{shlex.quote(call)}/status")


def _fields(data: bytes) -> list[str]:
    return [os.fsdecode(field) for field in data.split(b"\0")[:-1]]


def _timeout(seconds: str) -> float | None:
    if seconds and not seconds.replace(".", "", 1).isdecimal():
        raise WrongConfiguration(f"`submission -t` takes a number of seconds, not {seconds!r}")
    return float(seconds) if seconds else None


def _status(result: Result) -> int:
    if result.timed_out:
        return _TIMED_OUT
    return result.exit_code if result.exit_code >= 0 else 128 - result.exit_code
