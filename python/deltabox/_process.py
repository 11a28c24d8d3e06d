"""A command that runs in the background of a sandbox."""

from __future__ import annotations

from . import _arguments as arguments
from ._arguments import Data
from ._lifetime import Handle
from ._methods import Async, blocking, coroutine
from ._raw import api
from ._raw.call import Call, Utf8Decoder

_SIGKILL = 9


class Process(Handle):
    """It works whenever its process is part of the sandbox's present state; otherwise calls raise RolledBack."""

    pid: int
    """As the sandbox sees it."""
    truncated: bool
    """Some output was dropped because too much of it lay unread."""

    def __init__(self, sandbox: Handle) -> None:
        self._sandbox = sandbox  # a sandbox that nothing refers to is closed
        self._decoder = Utf8Decoder("replace")
        self.truncated = False

    def _adopt(self, started: api.Started) -> Process:
        """The call holds this object, so that an interrupt can still kill the process through its handle."""
        self._handle, self.pid = started.process, started.pid
        self._free_when_collected(api.process_free)
        return self

    def __repr__(self) -> str:
        return f"<Process {self.pid}>"

    @property
    def aio(self) -> AsyncProcess:
        """The same calls as coroutines."""
        return AsyncProcess(self)

    @blocking
    def poll(self) -> Call[int | None]:
        """The exit code, or None while it runs."""
        return api.process_wait(self._handle, 0).then(_exit_code)

    @blocking
    def wait(self, timeout: float | None = None) -> Call[int | None]:
        """The exit code, or None if it still runs after `timeout` seconds."""
        return api.process_wait(self._handle, arguments.milliseconds(timeout)).then(_exit_code)

    @blocking
    def kill(self, signal: int = _SIGKILL) -> Call[None]:
        """Signals its process group. That it has already ended is no error."""
        return api.process_kill(self._handle, arguments.integer("signal", signal, 1, 64))

    @blocking
    def send(self, data: Data, *, close: bool = False) -> Call[None]:
        """Queues data for its standard input, and then the end of input if `close` is set: Ctrl-D on a terminal."""
        return api.process_send(self._handle, arguments.data("data", data), bool(close))

    @blocking
    def resize(self, rows: int, columns: int) -> Call[None]:
        """Sets the size of its terminal, which sends SIGWINCH."""
        size = arguments.integer("rows", rows, 1, 65535), arguments.integer("columns", columns, 1, 65535)
        return api.process_resize(self._handle, *size)

    @blocking
    def read(self, timeout: float | None = 0) -> Call[str]:
        """Takes the unread output, stdout and stderr in their order. With none, waits up to `timeout` for some."""
        return api.process_read(self._handle, arguments.milliseconds(timeout)).then(self._decode)

    def _decode(self, result: api.Result) -> str:
        self.truncated |= result.truncated
        return self._decoder.decode(result.out, not result.running)


class AsyncProcess(Async[Process]):
    """A process's calls as coroutines."""

    poll = coroutine(Process.poll)
    wait = coroutine(Process.wait)
    kill = coroutine(Process.kill)
    send = coroutine(Process.send)
    resize = coroutine(Process.resize)
    read = coroutine(Process.read)


def _exit_code(result: api.Result) -> int | None:
    return None if result.running else result.exit_code
