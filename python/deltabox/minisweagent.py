"""An environment for mini-swe-agent, whose commands run in a sandbox.

environment:
  environment_class: deltabox.minisweagent.DeltaBoxEnvironment
  workspace: ./repo
"""

from __future__ import annotations

import os
import platform
import shlex
from pathlib import Path
from typing import Any

from ._results import Result
from ._sandbox import Sandbox, Store

try:
    from minisweagent.exceptions import Submitted
    from minisweagent.utils.serialize import recursive_merge
    from pydantic import BaseModel, ConfigDict, Field
except ImportError as error:
    raise ImportError(f"deltabox.minisweagent needs `pip install 'mini-swe-agent>=2'`: {error}") from error

__all__ = ["DeltaBoxEnvironment", "DeltaBoxEnvironmentConfig"]

_SUBMIT = "COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"
_SANDBOX_OPTIONS = {
    *("workspace", "image", "user", "workdir", "mounts", "network"),
    *("memory", "pids", "disk", "cpus", "isolation", "engine", "store"),
}


class DeltaBoxEnvironmentConfig(BaseModel):
    """The settings. An unknown one is refused, so that a misspelt limit is not silently lost."""

    model_config = ConfigDict(extra="forbid")

    cwd: str = ""
    """Default: the workspace, or the image's working directory."""
    env: dict[str, str] = {}
    forward_env: list[str] = []
    """Variables of the host to pass on. Their values stay out of the trajectory."""
    timeout: float = Field(default=30, gt=0)
    interpreter: list[str] = Field(default=["bash", "-c"], min_length=1)
    patch_file: Path | None = None
    """A host file that has the workspace's patch after each command."""
    checkpoint: str | None = None
    """The id or name of a checkpoint in the store. The sandbox is then a fork of it."""

    # As for Sandbox.
    workspace: Path | None = None
    image: str | Path | None = None
    user: str | None = None
    workdir: str | None = None
    mounts: dict[str, Path] | None = None
    network: bool | list[str] = False
    memory: int | str | None = None
    pids: int | None = None
    disk: int | str | None = None
    cpus: int | None = None
    isolation: str = "process"
    engine: str = "auto"
    store: Path | None = None


class DeltaBoxEnvironment:
    """Runs each command in a new shell in `sandbox`, which can be checkpointed and rolled back between steps.

    It makes the sandbox from the settings, unless it is given one, which then stays the caller's to close.
    """

    def __init__(
        self,
        *,
        sandbox: Sandbox | None = None,
        config_class: type[DeltaBoxEnvironmentConfig] = DeltaBoxEnvironmentConfig,
        **settings: Any,
    ) -> None:
        if sandbox is not None and not isinstance(sandbox, Sandbox):
            raise TypeError(f"sandbox must be a Sandbox, not {type(sandbox).__name__}")
        self.config = config_class(**settings)
        self._owns_sandbox = sandbox is None
        self.sandbox = self._open(sandbox)
        try:
            self._check()
        except BaseException:
            self.cleanup()
            raise

    def __enter__(self) -> DeltaBoxEnvironment:
        return self

    def __exit__(self, *exception: object) -> None:
        self.cleanup()

    def execute(self, action: dict[str, Any], cwd: str = "", *, timeout: float | None = None) -> dict[str, Any]:
        """What the model can mend comes back as an observation. A fault of the sandbox raises, and ends the run."""
        limit = timeout or self.config.timeout
        try:
            result = self._run(action.get("command", ""), cwd, limit)
        except (OSError, ValueError) as error:  # its directory is gone, or the command is too long or has a NUL
            return _failure("", type(error).__name__, str(error))
        self._write_patch()
        if result.timed_out:
            return _failure(result.stdout, "TimeoutExpired", f"Command timed out after {limit:g} seconds")
        first, _, submission = result.stdout.lstrip().partition("\n")
        if first.strip() == _SUBMIT and result.exit_code == 0:
            if result.truncated:
                return _failure("", "LimitExceeded", "The submission is too long to be taken whole")
            extra = {"exit_status": "Submitted", "submission": submission}
            raise Submitted({"role": "exit", "content": submission, "extra": extra})
        problem = f"The command ran into the sandbox's {result.exceeded} limit" if result.exceeded else ""
        return {"output": result.stdout, "returncode": result.exit_code, "exception_info": problem}

    def get_template_vars(self, **more: Any) -> dict[str, Any]:
        return recursive_merge(self.config.model_dump(), platform.uname()._asdict(), more)

    def serialize(self) -> dict[str, Any]:
        kind = f"{type(self).__module__}.{type(self).__name__}"
        return {"info": {"config": {"environment": self.config.model_dump(mode="json"), "environment_type": kind}}}

    def cleanup(self) -> None:
        """Closes the sandbox, if it made it. That also happens once nothing refers to either."""
        if self._owns_sandbox:
            self.sandbox.close()

    def _open(self, given: Sandbox | None) -> Sandbox:
        config = self.config
        options = config.model_dump(include=_SANDBOX_OPTIONS | {"checkpoint"}, exclude_defaults=True)
        if given is not None:
            _refuse(options, "a sandbox")
            return given
        if config.checkpoint is None:
            return Sandbox(**options)
        _refuse({name: options[name] for name in options.keys() - {"checkpoint", "store"}}, "a checkpoint")
        return Store(config.store).get(config.checkpoint).fork()[0]

    def _check(self) -> None:
        """A wrong directory, interpreter or patch file would otherwise be found only by a paid model's steps."""
        result = self._run("", "", None)
        if not result.ok:
            raise ValueError(f"the interpreter {self.config.interpreter} does not run: {result.stdout.strip()}")
        if self.config.patch_file:
            self.config.patch_file.open("a").close()

    def _run(self, command: str, cwd: str, timeout: float | None) -> Result:
        if not isinstance(command, str):
            raise ValueError(f"the command must be text, not {type(command).__name__}")
        env = {name: os.environ[name] for name in self.config.forward_env if name in os.environ} | self.config.env
        # The shell that starts the interpreter is a bash too, and must not read that file as well.
        startup = f"BASH_ENV={shlex.quote(env.pop('BASH_ENV'))} " if "BASH_ENV" in env else ""
        line = f"{startup}exec {shlex.join([*self.config.interpreter, command])} 2>&1"
        return self.sandbox.run(line, cwd=cwd or self.config.cwd or None, env=env, timeout=timeout)

    def _write_patch(self) -> None:
        """After each command, because mini-swe-agent does not tell an environment when a run ends."""
        if self.config.patch_file:
            self.config.patch_file.write_bytes(self.sandbox.diff().patch().encode())


def _refuse(options: dict[str, Any], source: str) -> None:
    if options:
        raise ValueError(f"{', '.join(sorted(options))} cannot be set together with {source}, which has its own")


def _failure(output: str, kind: str, message: str) -> dict[str, Any]:
    return {
        "output": output,
        "returncode": -1,
        "exception_info": f"An error occurred while executing the command: {message}",
        "extra": {"exception_type": kind, "exception": message},
    }
