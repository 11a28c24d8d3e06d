"""A sandbox's files, as its processes see them."""

from __future__ import annotations

import os

from . import _arguments as arguments
from . import _convert as convert
from ._arguments import Data, StrPath, User
from ._lifetime import Handle
from ._methods import Async, blocking, coroutine
from ._raw import api
from ._raw.call import Call

_Names = list[str]  # inside the classes, `list` is a method


class Files:
    """Relative paths start at the workspace. Failures are the usual kinds of OSError."""

    def __init__(self, sandbox: Handle) -> None:
        self._sandbox = sandbox  # a sandbox that nothing refers to is closed
        self._handle = sandbox._handle

    @blocking
    def read(self, path: StrPath, *, encoding: str = "utf-8", errors: str = "surrogateescape") -> Call[str]:
        """The text, with line ends as they are. By default `write` gives any bytes back unchanged."""
        name = arguments.path("path", path)
        return api.file_read(self._handle, name).about(name).then(lambda data: data.decode(encoding, errors))

    @blocking
    def read_bytes(self, path: StrPath) -> Call[bytes]:
        name = arguments.path("path", path)
        return api.file_read(self._handle, name).about(name)

    @blocking
    def write(self, path: StrPath, text_or_bytes: Data, *, user: User | None = None) -> Call[None]:
        """Replaces the contents, and makes the directories above as needed. Text is written as UTF-8."""
        name = arguments.path("path", path)
        data = arguments.data("data", text_or_bytes)
        return api.file_write_as(self._handle, name, data, arguments.user(user)).about(name)

    @blocking
    def list(self, path: StrPath = ".") -> Call[_Names]:
        """The names in a directory, sorted."""
        name = arguments.path("path", path)
        return api.file_list(self._handle, name).about(name).then(lambda names: [*map(os.fsdecode, names)])

    @blocking
    def exists(self, path: StrPath) -> Call[bool]:
        name = arguments.path("path", path)
        return api.file_exists(self._handle, name).about(name)

    @blocking
    def stat(self, path: StrPath, *, follow_symlinks: bool = True) -> Call[os.stat_result]:
        """What `os.stat` gives inside."""
        name = arguments.path("path", path)
        return api.file_stat(self._handle, name, bool(follow_symlinks)).about(name).then(convert.status)

    @blocking
    def mkdir(
        self,
        path: StrPath,
        mode: int = 0o777,
        *,
        parents: bool = False,
        exist_ok: bool = False,
        user: User | None = None,
    ) -> Call[None]:
        """As `os.mkdir` with a umask of 022. `parents` and `exist_ok` are those of `Path.mkdir`."""
        name, mode = arguments.path("path", path), arguments.integer("mode", mode, 0, 0o7777)
        flags = (api.MKDIR_PARENTS if parents else 0) | (api.MKDIR_EXIST_OK if exist_ok else 0)
        return api.file_mkdir(self._handle, name, mode, flags, arguments.user(user)).about(name)

    @blocking
    def rename(self, src: StrPath, dst: StrPath) -> Call[None]:
        """As `os.rename`: it replaces a file or an empty directory."""
        return api.file_rename(self._handle, arguments.path("src", src), arguments.path("dst", dst))

    @blocking
    def remove(self, path: StrPath) -> Call[None]:
        """Removes a file or a whole tree."""
        name = arguments.path("path", path)
        return api.file_remove(self._handle, name).about(name)

    @blocking
    def upload(self, host: StrPath, path: StrPath, *, user: User | None = None) -> Call[None]:
        """Copies a file or a tree in, with modes, times and symbolic links."""
        source, name = arguments.host_path("host", host), arguments.path("path", path)
        return api.file_upload_as(self._handle, source, name, arguments.user(user))

    @blocking
    def download(self, path: StrPath, host: StrPath) -> Call[None]:
        """Copies a file or a tree out, with modes, times and symbolic links."""
        return api.file_download(self._handle, arguments.path("path", path), arguments.host_path("host", host))


class AsyncFiles(Async[Files]):
    """The calls of `Files` as coroutines."""

    read = coroutine(Files.read)
    read_bytes = coroutine(Files.read_bytes)
    write = coroutine(Files.write)
    list = coroutine(Files.list)
    exists = coroutine(Files.exists)
    stat = coroutine(Files.stat)
    mkdir = coroutine(Files.mkdir)
    rename = coroutine(Files.rename)
    remove = coroutine(Files.remove)
    upload = coroutine(Files.upload)
    download = coroutine(Files.download)
