"""What a checkpoint tells of itself, and the calls that decide where it is kept."""

from __future__ import annotations

import datetime

from . import _arguments as arguments
from . import _convert as convert
from ._arguments import StrPath
from ._lifetime import Handle
from ._methods import blocking
from ._raw import api
from ._raw.call import Call
from ._results import OnProgress


class Saved(Handle):
    """The part of `Checkpoint` that knows nothing of stores and sandboxes."""

    _info: api.CheckpointInfo

    def __repr__(self) -> str:
        return f"<Checkpoint {self.id}>" if self.name is None else f"<Checkpoint {self.id} {self.name!r}>"

    def __eq__(self, other: object) -> bool:
        return self._handle == other._handle if isinstance(other, Saved) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._handle)

    @property
    def id(self) -> str:
        return self._info.id.decode()

    @property
    def name(self) -> str | None:
        return None if self._info.name is None else self._info.name.decode("utf-8", "surrogateescape")

    @property
    def created(self) -> datetime.datetime:
        return convert.instant(self._info.created_ns)

    @property
    def persisted(self) -> bool:
        return api.checkpoint_describe(self._handle).persisted

    @property
    def warm(self) -> bool:
        """It is in memory, so a rollback or a fork reads nothing from disk."""
        return api.checkpoint_describe(self._handle).warm

    @blocking
    def persist(self) -> Call[None]:
        """Returns once it is safe on disk. It then outlives the program, and `Store.get` finds it in any other."""
        return api.checkpoint_persist(self._handle).clearing_up()

    @blocking
    def evict(self) -> Call[None]:
        """Frees its memory. The next rollback or fork reads it from disk."""
        return api.checkpoint_evict(self._handle)

    @blocking
    def save(self, path: StrPath, *, on_progress: OnProgress | None = None) -> Call[None]:
        """Writes one file, for `deltabox.load`. A failure leaves an existing file as it was."""
        archive, on_progress = arguments.host_path("path", path), arguments.callback("on_progress", on_progress)
        return api.checkpoint_save(self._handle, archive).about(archive).reporting(on_progress).clearing_up()

    @blocking
    def release(self) -> Call[None]:
        """Gives it up, and takes it off the disk if it was persisted. Its descendants and forks stay usable."""
        return api.checkpoint_remove(self._handle)
