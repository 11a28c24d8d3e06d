"""The handle that a user holds."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping

from . import _arguments as arguments
from ._arguments import Data, Size, StrPath
from ._checkpoint import Checkpoint, ending_trial, handle_of, prepare_forks
from ._diff import Diff
from ._files import Files
from ._guest import base_for
from ._images import Image, resolve
from ._lifetime import Handle, make_room_for
from ._network import Network, rules
from ._process import Process
from ._raw import engine as raw
from ._raw.call import Call
from ._raw.library import in_forked_child
from ._results import Execution, OnOutput, ProcessInfo, Result
from ._sandbox_aio import AsyncSandbox
from ._sandbox_options import SandboxOptions, byte_limit, is_microvm
from ._store import Store, as_store


class Sandbox(Handle):
    """A private copy of `workspace`, at /workspace, and the processes that work on it.

    It sees the host's system directories and the calling Python with its packages, or else a container `image`,
    whose `user` can be replaced. It has no home directory of the host, no environment variable but the image's and
    those in `env`, and of the network only what `network` allows, through a proxy. `memory`, `pids` and `disk` are its
    limits. It may be used from many threads. It ends at `close()`, when nothing refers to it, or with the program.

    `engine` is what saves its processes: "fork", "criu", or "auto", where CRIU takes over what "fork" refuses.
    With `isolation="microvm"` it runs in a Firecracker machine of its own.
    """

    def __init__(
        self,
        workspace: StrPath | None = None,
        *,
        image: Image | StrPath | None = None,
        user: str | None = None,
        env: Mapping[str, str] | None = None,
        network: Network = False,
        memory: Size | None = None,
        pids: int | None = None,
        disk: Size | None = None,
        isolation: str = "process",
        engine: str = "auto",
        store: Store | StrPath | None = None,
    ) -> None:
        options = SandboxOptions(
            workspace=None if workspace is None else arguments.host_path("workspace", workspace),
            env=arguments.environment(env),
            network=rules(network),
            engine=arguments.choice("engine", engine, ("auto", "fork", "criu")).encode(),
            user=None if user is None else arguments.label("user", user),
            memory=byte_limit("memory", memory),
            pids=0 if pids is None else arguments.integer("pids", pids, lowest=1),
            disk=byte_limit("disk", disk),
        )
        in_microvm = is_microvm(isolation)
        store = as_store(store)
        if image is None:
            options.use_host_python()
        else:
            options.image = resolve(image, store).encode()
        if in_microvm:
            options.microvm_base = base_for(store, options.image, "run").encode()
        make_room_for(1)
        self._adopt(store, raw.open_sandbox(store._handle, options).wait()[0])

    def _adopt(self, store: Store, handle: int) -> Sandbox:
        self._store = store
        self._handle = handle
        self._free_when_collected(_close)
        return self

    def __enter__(self) -> Sandbox:
        return self

    def __exit__(self, *exception: object) -> None:
        # A forked child that exits through its parent's `with` block leaves the parent's sandbox alone.
        if not in_forked_child():
            self.close()

    async def __aenter__(self) -> Sandbox:
        return self

    async def __aexit__(self, *exception: object) -> None:
        if not in_forked_child():
            await self.aio.close()

    @property
    def store(self) -> Store:
        return self._store

    @property
    def files(self) -> Files:
        return Files(self)

    @property
    def aio(self) -> AsyncSandbox:
        """The same calls as coroutines. They hold no thread while they wait."""
        return AsyncSandbox(self)

    def run(
        self,
        command: str,
        *,
        timeout: float | None = None,
        cwd: StrPath | None = None,
        env: Mapping[str, str] | None = None,
        stdin: Data | None = None,
        on_output: OnOutput | None = None,
    ) -> Result:
        """Runs a command in a new shell, until that shell ends. What it left in the background runs on."""
        return raw.run(self._handle, command, timeout, cwd, env, stdin, on_output).wait()

    def shell(self, command: str, *, timeout: float | None = None, on_output: OnOutput | None = None) -> Result:
        """Runs a command in one lasting bash: its directory, variables, functions and jobs stay."""
        return raw.shell(self._handle, command, timeout, on_output).wait()

    def run_code(self, source: str, *, timeout: float | None = None, on_output: OnOutput | None = None) -> Execution:
        """Runs Python in one lasting interpreter. A timeout or Ctrl-C interrupts it and keeps the variables."""
        return raw.run_code(self._handle, source, timeout, on_output).wait()

    def start(self, command: str, *, cwd: StrPath | None = None, env: Mapping[str, str] | None = None) -> Process:
        """Starts a command in the background."""
        return Process(self, *raw.start(self._handle, command, cwd, env).wait())

    def processes(self) -> list[ProcessInfo]:
        return raw.processes(self._handle).wait()

    def checkpoint(self, name: str | None = None) -> Checkpoint:
        """Saves the files and the processes as they are at one instant. Commands in flight go on."""
        return Checkpoint(self._store, raw.checkpoint(self._handle, name).wait())

    def rollback(self, checkpoint: Checkpoint | str) -> None:
        """Goes to any checkpoint of the store, by object, id or name. Calls in flight raise RolledBack."""
        self._rollback(checkpoint).wait()

    def fork(self, n: int = 1, *, reseed: bool = True, isolate: bool = False) -> list[Sandbox]:
        """Makes `n` new sandboxes in the present state. With `reseed`, each interpreter gets its own random streams.

        Forks share their source's microVM, if it has one, unless `isolate` gives each its own.
        """
        return self._store._sandboxes(raw.fork_sandbox(self._handle, prepare_forks(n), reseed, isolate).wait())

    @contextlib.contextmanager
    def trial(self) -> Iterator[Sandbox]:
        """Undoes whatever happens inside the block, however it ends."""
        before = self.checkpoint()
        try:
            yield self
        finally:
            if not in_forked_child():
                with ending_trial(before):
                    self.rollback(before)

    def diff(self, since: Checkpoint | str | None = None) -> Diff:
        """How the workspace differs from that of a checkpoint, or from how it started."""
        return self._diff(since).wait()

    def expose(self, port: int) -> tuple[str, int]:
        """A loopback (host, port) on the host that reaches a TCP port inside, across rollbacks, until it is closed."""
        return raw.expose(self._handle, port)

    def close(self) -> None:
        """Ends the sandbox and its calls. Its checkpoints stay usable."""
        _close(self._handle)

    def _rollback(self, checkpoint: Checkpoint | str) -> Call[None]:
        return raw.rollback(self._handle, handle_of("checkpoint", checkpoint, self._store, self._handle))

    def _diff(self, since: Checkpoint | str | None) -> Call[Diff]:
        earlier = 0 if since is None else handle_of("since", since, self._store, self._handle)
        return raw.diff_sandbox(self._handle, earlier)


def _close(handle: int) -> None:
    raw.close(handle).wait()
