"""The calls that run programs in a sandbox, and reach its files and ports."""

from __future__ import annotations

from collections.abc import Mapping

from . import _arguments as arguments
from . import _convert as convert
from ._arguments import Command, Data, StrPath, User
from ._files import Files
from ._lifetime import Handle
from ._methods import blocking
from ._process import Process
from ._raw import api
from ._raw.call import Call
from ._results import OnOutput, ProcessInfo, Result


class Workload(Handle):
    """The part of `Sandbox` that knows nothing of checkpoints."""

    @property
    def files(self) -> Files:
        return Files(self)

    @blocking
    def run(
        self,
        command: Command,
        *,
        timeout: float | None = None,
        cwd: StrPath | None = None,
        env: Mapping[str, str] | None = None,
        user: User | None = None,
        stdin: Data | None = None,
        on_output: OnOutput | None = None,
    ) -> Call[Result]:
        """Runs a string in a new shell, or a list with none, until it ends. What it left in the background runs on."""
        options = run_options(timeout, on_output, cwd, env)
        options.input = b"" if stdin is None else arguments.data("stdin", stdin)
        options.user = arguments.user(user)
        text, options.args = arguments.command(command)
        return api.run(self._handle, text, options).streaming(on_output).then(convert.result)

    @blocking
    def shell(self, command: str, *, timeout: float | None = None, on_output: OnOutput | None = None) -> Call[Result]:
        """Runs a command in the sandbox's own bash: its directory, variables, functions and jobs stay."""
        call = api.shell(self._handle, arguments.c_string("command", command), run_options(timeout, on_output))
        return call.streaming(on_output).then(convert.result)

    @blocking
    def start(
        self,
        command: Command,
        *,
        cwd: StrPath | None = None,
        env: Mapping[str, str] | None = None,
        user: User | None = None,
        pty: bool = False,
    ) -> Call[Process]:
        """Starts a command in the background. With `pty`, it runs on a terminal of 24 rows and 80 columns."""
        options = run_options(cwd=cwd, env=env)
        options.merge_output, options.user, options.pty = True, arguments.user(user), bool(pty)
        text, options.args = arguments.command(command)
        return api.start(self._handle, text, options).then(Process(self)._adopt)

    @blocking
    def processes(self) -> Call[list[ProcessInfo]]:
        return api.processes(self._handle).then(convert.processes)

    def expose(self, port: int) -> tuple[str, int]:
        """A loopback (host, port) on the host that reaches a TCP port inside, across rollbacks, until it is closed."""
        return "127.0.0.1", api.expose(self._handle, arguments.integer("port", port, lowest=1, highest=65535))


def run_options(
    timeout: float | None = None,
    on_output: OnOutput | None = None,
    cwd: StrPath | None = None,
    env: Mapping[str, str] | None = None,
) -> api.RunOptions:
    limit = arguments.milliseconds(timeout)
    return api.RunOptions(
        timeout_ms=0 if limit < 0 else max(limit, 1),  # zero means no limit
        stream=arguments.callback("on_output", on_output) is not None,
        cwd=None if cwd is None else arguments.path("cwd", cwd),
        env=arguments.environment(env),
    )
