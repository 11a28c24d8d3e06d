"""A saved state of a sandbox's files and processes."""

from __future__ import annotations

import contextlib
import datetime
from collections.abc import Iterator
from typing import TYPE_CHECKING

from . import _arguments as arguments
from ._arguments import StrPath
from ._diff import Diff
from ._errors import SandboxClosed
from ._lifetime import Handle, make_room_for
from ._raw import engine
from ._raw.call import Call
from ._raw.convert import CheckpointRecord
from ._results import OnProgress

if TYPE_CHECKING:
    from ._sandbox import Sandbox
    from ._store import Store


class Checkpoint(Handle):
    """Immutable, and never used up. Referenced or not, it lasts until `release()` or, unless persisted, until exit."""

    def __init__(self, store: Store, record: CheckpointRecord) -> None:
        self._store = store
        self._handle = record.handle
        self._record = record

    def __repr__(self) -> str:
        return f"<Checkpoint {self.id}>" if self.name is None else f"<Checkpoint {self.id} {self.name!r}>"

    def _repr_mimebundle_(self, **options: object) -> dict[str, str]:
        from ._display.checkpoints import draw_checkpoints  # which imports this module

        return draw_checkpoints(self._store, self)

    def __eq__(self, other: object) -> bool:
        return self._handle == other._handle if isinstance(other, Checkpoint) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._handle)

    @property
    def id(self) -> str:
        return self._record.id

    @property
    def name(self) -> str | None:
        return self._record.name

    @property
    def parent(self) -> Checkpoint | None:
        """The nearest ancestor that has not been released."""
        parent = engine.describe_checkpoint(self._handle).parent
        return Checkpoint(self._store, engine.describe_checkpoint(parent)) if parent else None

    @property
    def created(self) -> datetime.datetime:
        return datetime.datetime.fromtimestamp(self._record.created_ns / 1e9, datetime.timezone.utc)

    @property
    def persisted(self) -> bool:
        return engine.describe_checkpoint(self._handle).persisted

    @property
    def warm(self) -> bool:
        """It is in memory, so a rollback or a fork reads no image from disk."""
        return engine.describe_checkpoint(self._handle).warm

    @property
    def aio(self) -> AsyncCheckpoint:
        """The same calls as coroutines."""
        return AsyncCheckpoint(self)

    def fork(self, n: int = 1, *, reseed: bool = True, isolate: bool = False) -> list[Sandbox]:
        """Makes `n` new sandboxes in this state. The options are those of `Sandbox.fork`."""
        return self._store._sandboxes(self._fork(n, reseed, isolate).wait())

    def diff(self, since: Checkpoint | str | None = None) -> Diff:
        """How its workspace differs from that of another checkpoint, or from how it started."""
        return self._diff(since).wait()

    def persist(self) -> None:
        """Returns once it is safe on disk. It then outlives the program, and `Store.get` finds it in any other."""
        engine.persist(self._handle).wait()

    def evict(self) -> None:
        """Frees its memory. The next rollback or fork reads it from disk."""
        engine.evict(self._handle).wait()

    def save(self, path: StrPath, *, on_progress: OnProgress | None = None) -> None:
        """Writes one file, for `deltabox.load`. A failure leaves an existing file as it was."""
        engine.save(self._handle, path, on_progress).wait()

    def release(self) -> None:
        """Gives it up, and takes it off the disk if it was persisted. Its descendants and forks stay usable."""
        engine.remove(self._handle).wait()

    def _diff(self, since: Checkpoint | str | None) -> Call[Diff]:
        return engine.diff_checkpoint(self._handle, 0 if since is None else handle_of("since", since, self._store))

    def _fork(self, n: int, reseed: bool, isolate: bool) -> Call[list[int]]:
        return engine.fork_checkpoint(self._handle, prepare_forks(n), reseed, isolate)


class AsyncCheckpoint:
    """A checkpoint's calls as coroutines."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint

    async def fork(self, n: int = 1, *, reseed: bool = True, isolate: bool = False) -> list[Sandbox]:
        return self._checkpoint._store._sandboxes(await self._checkpoint._fork(n, reseed, isolate).wait_async())

    async def diff(self, since: Checkpoint | str | None = None) -> Diff:
        return await self._checkpoint._diff(since).wait_async()

    async def persist(self) -> None:
        await engine.persist(self._checkpoint._handle).wait_async()

    async def evict(self) -> None:
        await engine.evict(self._checkpoint._handle).wait_async()

    async def save(self, path: StrPath, *, on_progress: OnProgress | None = None) -> None:
        await engine.save(self._checkpoint._handle, path, on_progress).wait_async()

    async def release(self) -> None:
        await engine.remove(self._checkpoint._handle).wait_async()


def handle_of(argument: str, checkpoint: Checkpoint | str, store: Store, sandbox: int = 0) -> int:
    """Finds a checkpoint that is given by object, id or name."""
    if isinstance(checkpoint, Checkpoint):
        return checkpoint._handle
    if not isinstance(checkpoint, str):
        raise arguments.wrong_type(argument, "a Checkpoint, an id or a name", checkpoint)
    return engine.find_checkpoint(store._handle, sandbox, checkpoint).handle


def prepare_forks(n: int) -> int:
    count = arguments.integer("n", n, lowest=1)
    make_room_for(count)
    return count


@contextlib.contextmanager
def ending_trial(before: Checkpoint) -> Iterator[None]:
    """Surrounds the rollback that ends a trial. A sandbox that was closed meanwhile has nothing to undo."""
    try:
        with contextlib.suppress(SandboxClosed):
            yield
    finally:
        engine.release(before._handle)
