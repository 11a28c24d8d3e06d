"""Makes changes in a directory of the host: all of them, or none."""

from __future__ import annotations

import contextlib
import errno
import functools
import os
import shutil
import stat
import tempfile
from collections.abc import Callable, Iterator, Sequence

from .._errors import Conflict
from .change import FILE, LINK, NOTHING, PROGRAM, Blob, Change


def apply(changes: Sequence[Change], root: bytes) -> None:
    if not stat.S_ISDIR(os.stat(root).st_mode):
        raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), os.fsdecode(root))
    removed = {change.path for change in changes if not change.new.mode}
    if differing := [change.path for change in changes if _present(root, change.path, removed) != change.old]:
        raise _conflict(root, differing)
    with _Moves(root) as moves:
        written = [moves.write(change) for change in changes if change.new.mode]
        for change in changes:
            if change.old.mode:
                moves.set_aside(change.path)
        for path, draft in written:
            moves.install(draft, path)
        for path in removed:
            moves.prune(path)


def _conflict(root: bytes, paths: list[bytes]) -> Conflict:
    names = ", ".join(map(os.fsdecode, paths[:5])) + (f" and {len(paths) - 5} more" if len(paths) > 5 else "")
    return Conflict(f"nothing was applied, since {os.fsdecode(root)} differs from the old state at {names}")


def _parents(path: bytes) -> Iterator[bytes]:
    """The outermost first."""
    return (path[:end] for end, byte in enumerate(path) if byte == ord("/"))


def _mode(name: bytes) -> int:
    try:
        return os.lstat(name).st_mode
    except FileNotFoundError:
        return 0


def _present(root: bytes, path: bytes, removed: set[bytes]) -> Blob | None:
    """What is at a path, or None if something else is in the way. No link is followed."""
    for parent in _parents(path):
        if not stat.S_ISDIR(mode := _mode(os.path.join(root, parent))):
            return NOTHING if not mode or parent in removed else None
    name = os.path.join(root, path)
    mode = _mode(name)
    if stat.S_ISLNK(mode):
        return Blob(LINK, os.readlink(name))
    if stat.S_ISREG(mode):
        with open(name, "rb") as file:
            return Blob(PROGRAM if mode & stat.S_IXUSR else FILE, file.read())
    if stat.S_ISDIR(mode):  # it can give way to a file only if all that it holds is to go
        inside = {path + b"/" + entry for entry in os.listdir(name)} - removed
        return NOTHING if all(_present(root, entry, removed) == NOTHING for entry in inside) else None
    return None if mode else NOTHING


class _Moves:
    """Steps that are taken back if any fails."""

    def __init__(self, root: bytes) -> None:
        self._root, self._count = root, 0
        self._staging = tempfile.mkdtemp(prefix=b".deltabox-", dir=root)
        self._undo: list[Callable[[], None]] = []

    def __enter__(self) -> _Moves:
        return self

    def __exit__(self, failure: object, *details: object) -> None:
        while failure and self._undo:
            self._undo.pop()()  # if this fails too, the old files stay in the staging directory
        shutil.rmtree(self._staging)

    def _scratch(self) -> bytes:
        self._count += 1
        return os.path.join(self._staging, b"%d" % self._count)

    def _rename(self, source: bytes, target: bytes) -> None:
        os.rename(source, target)
        self._undo.append(lambda: os.rename(target, source))

    def write(self, change: Change) -> tuple[bytes, bytes]:
        path, old, new = change
        draft = self._scratch()
        if new.mode == LINK:
            os.symlink(new.data, draft)
            return path, draft
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT, 0o777 if new.mode == PROGRAM else 0o666), "wb") as file:
            file.write(new.data)
        if old.mode in (FILE, PROGRAM):  # it keeps its owner and its permissions
            before = os.lstat(os.path.join(self._root, path))
            with contextlib.suppress(PermissionError):
                os.chown(draft, before.st_uid, before.st_gid)
            mode = before.st_mode & 0o777
            if old.mode != new.mode:
                mode = mode | (mode & 0o444) >> 2 if new.mode == PROGRAM else mode & ~0o111
            os.chmod(draft, mode)
        return path, draft

    def set_aside(self, path: bytes) -> None:
        self._rename(os.path.join(self._root, path), self._scratch())

    def install(self, draft: bytes, path: bytes) -> None:
        for parent in _parents(path):
            if not stat.S_ISDIR(_mode(name := os.path.join(self._root, parent))):
                os.mkdir(name)
                self._undo.append(functools.partial(os.rmdir, name))
        if stat.S_ISDIR(_mode(os.path.join(self._root, path))):
            self.set_aside(path)
        self._rename(draft, os.path.join(self._root, path))

    def prune(self, path: bytes) -> None:
        """Removes the directories that a removed file has left empty, as git does."""
        parents = list(_parents(path))
        if not all(stat.S_ISDIR(_mode(os.path.join(self._root, parent))) for parent in parents):
            return
        for parent in reversed(parents):
            if os.listdir(os.path.join(self._root, parent)):
                return
            self.set_aside(parent)
