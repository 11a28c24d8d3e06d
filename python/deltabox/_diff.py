"""What changed in a workspace, and the ways to get it out."""

from __future__ import annotations

import os

from . import _arguments as arguments
from ._arguments import StrPath
from ._display.diff import diff_html
from ._raw import api


class Diff:
    """The files that differ between two states, with their contents. It outlives both.

    Paths are sorted, and relative to the workspace. `.git`, and what git would ignore, are left out.
    """

    def __init__(self, found: api.Diff) -> None:
        self._changes, self._forms = found.changes, found.forms

    def __bool__(self) -> bool:
        return bool(self._changes)

    def __repr__(self) -> str:
        return f"<Diff: {len(self.added)} added, {len(self.changed)} changed, {len(self.removed)} removed>"

    def _repr_html_(self) -> str:
        return diff_html(self._changes, self._forms)

    @property
    def added(self) -> list[str]:
        return self._paths(old=False, new=True)

    @property
    def changed(self) -> list[str]:
        return self._paths(old=True, new=True)

    @property
    def removed(self) -> list[str]:
        return self._paths(old=True, new=False)

    @property
    def renamed(self) -> dict[str, str]:
        """The new path of each file that git would see as moved. Those paths are in `removed` and `added` too."""
        renames = api.renames(self._changes, self._forms).wait()
        return {os.fsdecode(old): os.fsdecode(new) for old, new in sorted(renames)}

    def patch(self, *, relative: bool = False) -> str:
        """A patch that `git apply` takes. Write it as UTF-8, with `newline=""`.

        Its paths start at the top of the repository, as git's do. With `relative`, they start at the workspace.
        """
        forms = self._forms
        if relative:
            forms = [form._replace(path=change.path) for change, form in zip(self._changes, forms, strict=False)]
        return api.git_patch(self._changes, forms).wait().decode()

    def apply(self, host_directory: StrPath) -> None:
        """Makes all the changes in a host directory, or none. Raises Conflict if a file there is not the old one."""
        api.apply(self._changes, arguments.host_path("host_directory", host_directory)).clearing_up().wait()

    def _paths(self, *, old: bool, new: bool) -> list[str]:
        chosen = (change for change in self._changes if (bool(change.old.mode), bool(change.new.mode)) == (old, new))
        return sorted(os.fsdecode(change.path) for change in chosen)
