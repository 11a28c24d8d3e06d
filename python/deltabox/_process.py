"""A command that runs in the background of a sandbox."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ._arguments import Data
from ._lifetime import Handle
from ._raw import engine
from ._raw.call import Utf8Decoder
from ._raw.convert import ProcessOutput

if TYPE_CHECKING:
    from ._sandbox import Sandbox

_SIGKILL = 9


class Process(Handle):
    """It works whenever its process is part of the sandbox's present state; otherwise calls raise RolledBack."""

    pid: int
    """As the sandbox sees it."""
    truncated: bool
    """Some output was dropped because too much of it lay unread."""

    def __init__(self, sandbox: Sandbox, handle: int, pid: int) -> None:
        self._sandbox = sandbox  # a sandbox that nothing refers to is closed
        self._handle = handle
        self._decoder = Utf8Decoder("replace")
        self.pid = pid
        self.truncated = False
        self._free_when_collected(engine.free_process)

    def __repr__(self) -> str:
        return f"<Process {self.pid}>"

    @property
    def aio(self) -> AsyncProcess:
        """The same calls as coroutines."""
        return AsyncProcess(self)

    def poll(self) -> int | None:
        """The exit code, or None while it runs."""
        return self.wait(0)

    def wait(self, timeout: float | None = None) -> int | None:
        """The exit code, or None if it still runs after `timeout` seconds."""
        return engine.wait_process(self._handle, timeout).wait()

    def kill(self, signal: int = _SIGKILL) -> None:
        """Signals its process group. That it has already ended is no error."""
        engine.kill_process(self._handle, signal).wait()

    def send(self, data: Data, *, close: bool = False) -> None:
        """Queues data for its standard input, and then the end of input if `close` is set."""
        engine.send_process(self._handle, data, close).wait()

    def read(self, timeout: float | None = 0) -> str:
        """Takes the unread output, stdout and stderr in their order. With none, waits up to `timeout` for some."""
        return self._decode(engine.read_process(self._handle, timeout).wait())

    def _decode(self, output: ProcessOutput) -> str:
        self.truncated |= output.truncated
        return self._decoder.decode(output.data, not output.running)


class AsyncProcess:
    """A process's calls as coroutines."""

    def __init__(self, process: Process) -> None:
        self._process = process

    async def poll(self) -> int | None:
        return await self.wait(0)

    async def wait(self, timeout: float | None = None) -> int | None:
        return await engine.wait_process(self._process._handle, timeout).wait_async()

    async def kill(self, signal: int = _SIGKILL) -> None:
        await engine.kill_process(self._process._handle, signal).wait_async()

    async def send(self, data: Data, *, close: bool = False) -> None:
        await engine.send_process(self._process._handle, data, close).wait_async()

    async def read(self, timeout: float | None = 0) -> str:
        return self._process._decode(await engine.read_process(self._process._handle, timeout).wait_async())
