"""The handle that a driver holds."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import ray
from ray import exceptions

from .. import _arguments as arguments
from .._arguments import StrPath
from .._errors import CheckpointNotFound, SandboxClosed
from .._lifetime import Handle
from .._network import Network, allowed_hosts
from .._sandbox import Checkpoint, Sandbox, encode_mounts
from ._archive import SharedArchive, pack
from ._nodes import Nodes

T = TypeVar("T")
Item = TypeVar("Item")

_ACTOR_LOST = (exceptions.RayActorError, exceptions.ActorUnschedulableError, exceptions.OutOfMemoryError)


class SharedCheckpoint(Handle):
    """A checkpoint that a pool can fork on any node. It lasts until `release()`, or until the pool is closed."""

    def __init__(self, pool: Pool, archive: SharedArchive) -> None:
        self._pool = pool
        self._id = archive.checkpoint_id
        self._key = archive.key
        self._released = False
        self._pending = 0

    def __repr__(self) -> str:
        return f"<SharedCheckpoint {self._id}>"

    def release(self) -> None:
        """Frees it on the nodes and in the object store, once the work that was submitted has ended."""
        with self._pool._lock:
            self._released = True
            self._count(0)

    def _count(self, change: int) -> None:
        with self._pool._lock:
            self._pending += change
            if self._released and not self._pending and (archive := self._pool._archives.pop(self._key, None)):
                self._pool._nodes.forget(archive)


class Pool(Handle):
    """An actor on each node that has a CPU and the given `resources`, with at most `max_sandboxes` live on each.

    `store` is the store's path on the nodes; by default each has its own default. Work whose actor dies is run again,
    in a new fork, up to `retries` times.
    """

    def __init__(
        self,
        *,
        max_sandboxes: int = 16,
        retries: int = 2,
        resources: Mapping[str, float] | None = None,
        store: StrPath | None = None,
    ) -> None:
        slots = arguments.integer("max_sandboxes", max_sandboxes, lowest=1)
        self._retries = arguments.integer("retries", retries, lowest=0)
        if resources is not None and not isinstance(resources, Mapping):
            raise arguments.wrong_type("resources", "a mapping of names to amounts", resources)
        path = None if store is None else os.fsdecode(arguments.host_path("store", store))
        if not ray.is_initialized():
            raise RuntimeError("call ray.init() before making a Pool")
        self._nodes = Nodes(slots, path, resources or {})
        self._threads = ThreadPoolExecutor(self._nodes.capacity, thread_name_prefix="deltabox-ray")
        self._lock = threading.RLock()
        self._archives: dict[str, SharedArchive] = {}
        self._closed = False

    def __enter__(self) -> Pool:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def share(
        self,
        checkpoint: Checkpoint,
        *,
        image: StrPath | None = None,
        network: Network = False,
        mounts: Mapping[str, StrPath] | None = None,
    ) -> SharedCheckpoint:
        """Copies a checkpoint to the object store, from which a node loads it when it first has work for it.

        An archive holds no image or network rules, and opens no mount. `image` is for the nodes that lack the
        checkpoint's. `network` and `mounts` are given to its forks, as by Sandbox().
        """
        if not isinstance(checkpoint, Checkpoint):
            raise arguments.wrong_type("checkpoint", "a Checkpoint", checkpoint)
        if image is not None:
            arguments.path("image", image)
        allowed_hosts(network)
        on_host = {os.fsdecode(one.path or b""): os.fsdecode(one.host_path or b"") for one in encode_mounts(mounts)}
        self._check_open()
        archive = pack(checkpoint, image, network, on_host)
        with self._lock:
            self._check_open()
            self._archives[archive.key] = archive
        return SharedCheckpoint(self, archive)

    def submit(self, checkpoint: SharedCheckpoint, work: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        """Calls `work(sandbox, *args, **kwargs)` on some node, with a new fork that is closed afterwards."""
        if not isinstance(checkpoint, SharedCheckpoint):
            raise arguments.wrong_type("checkpoint", "what Pool.share() gave", checkpoint)
        if checkpoint._pool is not self:
            raise ValueError(f"{checkpoint} belongs to another pool")
        if not callable(work):
            raise arguments.wrong_type("work", "callable", work)
        with self._lock:
            self._check_open()
            if checkpoint._released:
                raise CheckpointNotFound(f"{checkpoint} has been released")
            future: Future[T] = self._threads.submit(self._run, self._archives[checkpoint._key], work, args, kwargs)
            checkpoint._count(+1)
        future.add_done_callback(lambda _: checkpoint._count(-1))
        return future

    def map(self, checkpoint: SharedCheckpoint, work: Callable[[Sandbox, Item], T], items: Iterable[Item]) -> list[T]:
        """The results of `work(sandbox, item)`, in order, each from its own fork. An error drops what has not begun."""
        futures: list[Future[T]] = []
        try:
            futures.extend(self.submit(checkpoint, work, item) for item in items)
            return [future.result() for future in futures]
        finally:
            for future in futures:
                future.cancel()

    def close(self) -> None:
        """Ends the actors with their sandboxes. Work that has not ended raises SandboxClosed."""
        with self._lock:
            self._closed = True
            self._archives.clear()
        self._nodes.close()
        self._threads.shutdown()

    def _check_open(self) -> None:
        if self._closed:
            raise SandboxClosed("the pool has been closed")

    def _run(
        self, archive: SharedArchive, work: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        retries = self._retries
        while True:
            node = self._nodes.take(archive)
            try:
                return ray.get(node.actor.run.remote(archive, work, args, kwargs))
            except exceptions.RayTaskError:
                raise  # the work's own, even if it is about some other actor
            except _ACTOR_LOST:
                self._check_open()
                self._nodes.replace(node)
                if not retries:
                    raise
                retries -= 1
            finally:
                self._nodes.give_back(node)
