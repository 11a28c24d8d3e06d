"""Sandboxes, checkpoints and stores, with the calls by which each gives the others.

All their other calls are in their bases: _workload.py, _interpreter.py, _checkpoint.py and _store.py.
"""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator, Mapping

from . import _arguments as arguments
from . import _images as images
from ._arguments import Size, StrPath
from ._checkpoint import Saved
from ._diff import Diff
from ._display.checkpoints import draw_checkpoints
from ._errors import CheckpointNotFound, SandboxClosed
from ._files import AsyncFiles
from ._host_python import host_python
from ._images import Image, base_for
from ._interpreter import AsyncInterpreter, Interpreter
from ._lifetime import make_room_for
from ._methods import Async, blocking, coroutine, to_the_end
from ._network import Network, allowed_hosts, routes
from ._raw import api
from ._raw.call import Call
from ._results import OnProgress
from ._store import Directory
from ._trial import Trial


class Sandbox(Interpreter):
    """A private copy of `workspace`, at `workdir`, and the processes that work on it.

    It sees the host's system directories and the calling Python with its packages, or else a container `image`,
    whose `user` can be replaced. It has no home directory of the host, no environment variable but the image's and
    those in `env`, and of the network only what `network` allows, through a proxy. `memory`, `pids`, `disk` and
    `cpus` are its limits. It may be used from many threads. It ends at `close()`, when nothing refers to it, or with
    the program.

    `workdir` is where commands start and `diff()` looks: /workspace by default, or an image's working directory if
    there is no `workspace`. `mounts` maps paths inside to directories or files of the host, which it can only read.
    Those are not copied, and are no part of a checkpoint.

    `engine` is what saves its processes: "fork", "criu", or "auto", where CRIU takes over what "fork" refuses.
    With `isolation="microvm"` it runs in a Firecracker machine of its own.
    """

    def __init__(
        self,
        workspace: StrPath | None = None,
        *,
        image: Image | StrPath | None = None,
        user: str | None = None,
        workdir: StrPath | None = None,
        mounts: Mapping[str, StrPath] | None = None,
        env: Mapping[str, str] | None = None,
        network: Network = False,
        memory: Size | None = None,
        pids: int | None = None,
        disk: Size | None = None,
        cpus: int | None = None,
        isolation: str = "process",
        engine: str = "auto",
        store: Store | StrPath | None = None,
    ) -> None:
        options = api.SandboxOptions(
            workspace=None if workspace is None else arguments.host_path("workspace", workspace),
            workdir=None if workdir is None else arguments.path("workdir", workdir),
            mounts=encode_mounts(mounts),
            env=arguments.environment(env),
            network=allowed_hosts(network),
            routes=routes(network),
            engine=arguments.choice("engine", engine, ("auto", "fork", "criu")).encode(),
            user=None if user is None else arguments.nonempty("user", user),
            memory=0 if memory is None else arguments.size("memory", memory),
            pids=0 if pids is None else arguments.integer("pids", pids, lowest=1),
            disk=0 if disk is None else arguments.size("disk", disk),
            cpus=0 if cpus is None else arguments.integer("cpus", cpus, lowest=1),
        )
        in_microvm = is_microvm(isolation)
        store = as_store(store)
        if image is None:
            options.host_python = host_python()
        else:
            options.image = images.resolve(image, store).encode()
        if in_microvm:
            base = api.BaseOptions(options.image, options.host_python, to_run=True)
            options.microvm_base = base_for(store, base).encode()
        make_room_for(1)
        call = api.sandbox_open(store._handle, options)
        call.then(lambda opened: self._adopt(store, opened.sandboxes[0], opened.sandbox_ids[0])).wait()

    def _adopt(self, store: Store, handle: int, id: bytes) -> Sandbox:
        self._store, self._handle, self._id = store, handle, id.decode()
        self._free_when_collected(_close_sandbox)
        return self

    def __repr__(self) -> str:
        return f"<Sandbox {self._id}>"

    def __enter__(self) -> Sandbox:
        return self

    def __exit__(self, *exception: object) -> None:
        # A forked child that exits through its parent's `with` block leaves the parent's sandbox alone.
        if not self._inherited:
            self.close()

    async def __aenter__(self) -> Sandbox:
        return self

    async def __aexit__(self, *exception: object) -> None:
        if not self._inherited:
            await self.aio.close()

    @property
    def id(self) -> str:
        """As the log shows it. A rollback keeps it, and each fork has its own."""
        return self._id

    @property
    def store(self) -> Store:
        return self._store

    @property
    def aio(self) -> AsyncSandbox:
        """The same calls as coroutines. They hold no thread while they wait."""
        return AsyncSandbox(self)

    @blocking
    def checkpoint(self, name: str | None = None) -> Call[Checkpoint]:
        """Saves the files and the processes as they are at one instant. Commands in flight go on."""
        call = api.checkpoint(self._handle, None if name is None else arguments.nonempty("name", name))
        return call.then(self._store._checkpoint)

    @blocking
    def rollback(self, checkpoint: Checkpoint | str, *, processes: bool = True) -> Call[None]:
        """Goes to any checkpoint of the store, by object, id or name. Calls in flight raise RolledBack.

        With `processes=False` it takes the files alone, and leaves nothing running.
        """
        move = api.rollback if processes else api.rollback_files
        return move(self._handle, self._store._handle_of("checkpoint", checkpoint, self._handle))

    @blocking
    def fork(self, n: int = 1, *, reseed: bool = True, isolate: bool = False) -> Call[list[Sandbox]]:
        """Makes `n` new sandboxes in the present state. With `reseed`, each interpreter gets its own random streams.

        Forks share their source's microVM, if it has one, unless `isolate` gives each its own.
        """
        return api.fork(self._handle, *_prepare_forks(n, reseed, isolate)).then(self._store._sandboxes)

    def trial(self) -> contextlib.AbstractContextManager[Sandbox]:
        """Undoes whatever happens inside the block, however it ends."""
        return Trial(self)

    @blocking
    def diff(self, since: Checkpoint | str | None = None) -> Call[Diff]:
        """How the workspace differs from that of a checkpoint, or from how it started."""
        earlier = 0 if since is None else self._store._handle_of("since", since, self._handle)
        return api.diff(self._handle, earlier).then(Diff)

    def close(self) -> None:
        """Ends the sandbox and its calls. Its checkpoints stay usable."""
        _close_sandbox(self._handle)


class AsyncSandbox(AsyncInterpreter[Sandbox]):
    """See `Sandbox` for each call. Cancelling one acts as Ctrl-C does, and `on_output` may be a coroutine function."""

    run = coroutine(Sandbox.run)
    shell = coroutine(Sandbox.shell)
    start = coroutine(Sandbox.start)
    processes = coroutine(Sandbox.processes)
    checkpoint = coroutine(Sandbox.checkpoint)
    rollback = coroutine(Sandbox.rollback)
    fork = coroutine(Sandbox.fork)
    diff = coroutine(Sandbox.diff)

    @property
    def files(self) -> AsyncFiles:
        return AsyncFiles(self._owner.files)

    @contextlib.asynccontextmanager
    async def trial(self) -> AsyncIterator[Sandbox]:
        before = await self.checkpoint()
        try:
            yield self._owner
        finally:
            await to_the_end(self._end_trial(before))

    async def expose(self, port: int) -> tuple[str, int]:
        return self._owner.expose(port)

    async def close(self) -> None:
        await to_the_end(api.close(self._owner._handle).wait_async())

    async def _end_trial(self, before: Checkpoint) -> None:
        try:
            with contextlib.suppress(SandboxClosed):  # it has nothing to undo
                await self.rollback(before)
        finally:
            api.release(before._handle)


class Checkpoint(Saved):
    """Immutable, and never used up. Referenced or not, it lasts until `release()` or, unless persisted, until exit."""

    def __init__(self, store: Store, info: api.CheckpointInfo) -> None:
        self._store = store
        self._handle = info.checkpoint
        self._info = info

    def _repr_mimebundle_(self, **options: object) -> dict[str, str]:
        return draw_checkpoints(self._store.checkpoints, self)

    @property
    def parent(self) -> Checkpoint | None:
        """The nearest ancestor that has not been released."""
        parent = api.checkpoint_describe(self._handle).parent
        return Checkpoint(self._store, api.checkpoint_describe(parent)) if parent else None

    @property
    def aio(self) -> AsyncCheckpoint:
        """The same calls as coroutines."""
        return AsyncCheckpoint(self)

    @blocking
    def fork(
        self, n: int = 1, *, reseed: bool = True, isolate: bool = False, processes: bool = True
    ) -> Call[list[Sandbox]]:
        """Makes `n` new sandboxes in this state, as `Sandbox.fork` does. `processes=False` gives the files alone."""
        count, flags = _prepare_forks(n, reseed, isolate)
        call = api.checkpoint_fork(self._handle, count, flags | (0 if processes else api.FORK_FILES))
        return call.then(self._store._sandboxes)

    @blocking
    def diff(self, since: Checkpoint | str | None = None) -> Call[Diff]:
        """How its workspace differs from that of another checkpoint, or from how it started."""
        if isinstance(since, str):
            since = self._nearest_named(since) or since
        earlier = 0 if since is None else self._store._handle_of("since", since)
        return api.checkpoint_diff(self._handle, earlier).then(Diff)

    def _nearest_named(self, name: str) -> Checkpoint | None:
        found: Checkpoint | None = self
        while found is not None and found.name != name:
            found = found.parent
        return found


class AsyncCheckpoint(Async[Checkpoint]):
    """A checkpoint's calls as coroutines."""

    fork = coroutine(Checkpoint.fork)
    diff = coroutine(Checkpoint.diff)
    persist = coroutine(Checkpoint.persist)
    evict = coroutine(Checkpoint.evict)
    save = coroutine(Checkpoint.save)
    release = coroutine(Checkpoint.release)


class Store(Directory):
    """Where sandboxes keep their files and checkpoints. Within a program, one directory is one store.

    `path` defaults to $DELTABOX_HOME, else to deltabox in the XDG state directory. `memory` is the budget for
    warm checkpoints and for spares, the restores made ahead of time so that a rollback only has to wake one.
    Beyond it, the least recently used checkpoints go to disk. `spares=False` builds none until the store is closed.
    """

    def _repr_mimebundle_(self, **options: object) -> dict[str, str]:
        return draw_checkpoints(self.checkpoints)

    @property
    def aio(self) -> AsyncStore:
        """The calls that can take long, as coroutines."""
        return AsyncStore(self)

    def get(self, id_or_name: str) -> Checkpoint:
        """The checkpoint with that id, or else the newest with that name: this program's first, then persisted."""
        return self._find(id_or_name, sandbox=0)

    def checkpoints(self) -> list[Checkpoint]:
        """This program's and the persisted ones, oldest first."""
        found = []
        for handle in api.store_checkpoints(self._handle):
            with contextlib.suppress(CheckpointNotFound):  # another thread has just released it
                found.append(self._checkpoint(api.checkpoint_describe(handle)))
        return found

    @blocking
    def load(self, path: StrPath, *, on_progress: OnProgress | None = None) -> Call[Checkpoint]:
        """The checkpoint that `Checkpoint.save` wrote to a file. It keeps its id and name, and is not persisted."""
        archive, on_progress = arguments.host_path("path", path), arguments.callback("on_progress", on_progress)
        return api.store_load(self._handle, archive).about(archive).reporting(on_progress).then(self._checkpoint)

    def _sandboxes(self, made: api.Sandboxes) -> list[Sandbox]:
        return [Sandbox.__new__(Sandbox)._adopt(self, handle, id) for handle, id in zip(*made, strict=True)]

    def _checkpoint(self, info: api.CheckpointInfo) -> Checkpoint:
        return Checkpoint(self, info)

    def _find(self, id_or_name: str, sandbox: int) -> Checkpoint:
        key = arguments.nonempty("a checkpoint's id or name", id_or_name)
        return self._checkpoint(api.checkpoint_find(self._handle, sandbox, key))

    def _handle_of(self, argument: str, checkpoint: Checkpoint | str, sandbox: int = 0) -> int:
        """Finds a checkpoint that is given by object, id or name."""
        if not isinstance(checkpoint, (Checkpoint, str)):
            raise arguments.wrong_type(argument, "a Checkpoint, an id or a name", checkpoint)
        return (self._find(checkpoint, sandbox) if isinstance(checkpoint, str) else checkpoint)._handle


class AsyncStore(Async[Store]):
    """See `Store` for each call."""

    load = coroutine(Store.load)
    gc = coroutine(Store.gc)
    usage = coroutine(Store.usage)
    remove_damaged = coroutine(Store.remove_damaged)
    images = coroutine(Store.images)
    remove_image = coroutine(Store.remove_image)
    save_image = coroutine(Store.save_image)
    build = coroutine(Store.build)
    clear_build_cache = coroutine(Store.clear_build_cache)
    sandboxes = coroutine(Store.sandboxes)
    settle = coroutine(Store.settle)


def load(path: StrPath, *, store: Store | StrPath | None = None, on_progress: OnProgress | None = None) -> Checkpoint:
    """The checkpoint that `Checkpoint.save` wrote to a file, here or on a machine with the same base and CPU."""
    arguments.path("path", path)  # before a store is made for it
    return as_store(store).load(path, on_progress=on_progress)


def pull(
    image: Image | StrPath, *, store: Store | StrPath | None = None, on_progress: OnProgress | None = None
) -> Image:
    """Reads a registry reference, an archive or a directory anew, and unpacks it unless the store has that image."""
    source, on_progress = images.source_of(image), arguments.callback("on_progress", on_progress)
    return images.pull(source, as_store(store), on_progress)


def encode_mounts(mounts: Mapping[str, StrPath] | None) -> list[api.Mount]:
    if mounts is not None and not isinstance(mounts, Mapping):
        raise arguments.wrong_type("mounts", "a mapping of paths inside to paths of the host", mounts)
    return [
        api.Mount(arguments.path("a path in mounts", inside), arguments.host_path(f"mounts[{inside!r}]", on_host))
        for inside, on_host in (mounts or {}).items()
    ]


def as_store(store: Store | StrPath | None) -> Store:
    if isinstance(store, Store):
        return Store(store.path) if store._inherited else store
    if store is not None:
        arguments.path("store", store)
    return Store(store)


def is_microvm(isolation: str) -> bool:
    return arguments.choice("isolation", isolation, ("process", "microvm")) == "microvm"


def _prepare_forks(n: int, reseed: bool, isolate: bool) -> tuple[int, int]:
    """Gives the count and the flags."""
    count = arguments.integer("n", n, lowest=1)
    make_room_for(count)
    return count, (api.FORK_RESEED if reseed else 0) | (api.FORK_ISOLATE if isolate else 0)


def _close_sandbox(handle: int) -> None:
    api.close(handle).wait()
