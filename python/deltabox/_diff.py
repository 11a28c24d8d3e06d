"""What changed in a workspace, and the ways to get it out."""

from __future__ import annotations

import os
from collections.abc import Sequence

from . import _arguments as arguments
from ._arguments import StrPath
from ._display.diff import diff_html
from ._raw import api


class Diff:
    """The files that differ between two states, with their contents. It outlives both.

    Paths are sorted, and relative to the workspace. `.git`, and what git would ignore, are left out.
    """

    def __init__(self, changes: Sequence[api.Change]) -> None:
        self._changes = changes

    def __bool__(self) -> bool:
        return bool(self._changes)

    def __repr__(self) -> str:
        return f"<Diff: {len(self.added)} added, {len(self.changed)} changed, {len(self.removed)} removed>"

    def _repr_html_(self) -> str:
        return diff_html(self._changes)

    @property
    def added(self) -> list[str]:
        return self._paths(old=False, new=True)

    @property
    def changed(self) -> list[str]:
        return self._paths(old=True, new=True)

    @property
    def removed(self) -> list[str]:
        return self._paths(old=True, new=False)

    def patch(self) -> str:
        """A patch that `git apply` takes. Write it as UTF-8, with `newline=""`."""
        return api.patch(self._changes).wait().decode()

    def apply(self, host_directory: StrPath) -> None:
        """Makes all the changes in a host directory, or none. Raises Conflict if a file there is not the old one."""
        api.apply(self._changes, arguments.host_path("host_directory", host_directory)).clearing_up().wait()

    def _paths(self, *, old: bool, new: bool) -> list[str]:
        chosen = (change for change in self._changes if (bool(change.old.mode), bool(change.new.mode)) == (old, new))
        return sorted(os.fsdecode(change.path) for change in chosen)
