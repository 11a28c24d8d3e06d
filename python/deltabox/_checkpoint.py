"""A saved state of a sandbox's files and processes."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

from . import _arguments as arguments
from ._errors import SandboxClosed
from ._lifetime import Handle, make_room_for
from ._raw import engine
from ._raw.call import Call
from ._raw.convert import CheckpointRecord

if TYPE_CHECKING:
    from ._sandbox import Sandbox
    from ._store import Store


class Checkpoint(Handle):
    """Immutable, and never used up. It lasts until `release()` or the end of the program, referenced or not."""

    def __init__(self, store: Store, record: CheckpointRecord) -> None:
        self._store = store
        self._handle = record.handle
        self._record = record

    def __repr__(self) -> str:
        return f"<Checkpoint {self.id}>" if self.name is None else f"<Checkpoint {self.id} {self.name!r}>"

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
    def aio(self) -> AsyncCheckpoint:
        """The same calls as coroutines."""
        return AsyncCheckpoint(self)

    def fork(self, n: int = 1, *, reseed: bool = True) -> list[Sandbox]:
        """Makes `n` new sandboxes in this state. With `reseed`, each interpreter gets its own random streams."""
        return self._store._sandboxes(self._fork(n, reseed).wait())

    def release(self) -> None:
        """Gives it up. Its descendants and forks stay usable."""
        engine.release(self._handle)

    def _fork(self, n: int, reseed: bool) -> Call[list[int]]:
        return engine.fork_checkpoint(self._handle, prepare_forks(n), reseed)


class AsyncCheckpoint:
    """A checkpoint's calls as coroutines."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint

    async def fork(self, n: int = 1, *, reseed: bool = True) -> list[Sandbox]:
        return self._checkpoint._store._sandboxes(await self._checkpoint._fork(n, reseed).wait_async())

    async def release(self) -> None:
        self._checkpoint.release()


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
        before.release()
