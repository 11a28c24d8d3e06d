"""A sandbox's files, as its processes see them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ._arguments import Data, StrPath
from ._raw import engine

if TYPE_CHECKING:
    from ._sandbox import Sandbox

_Names = list[str]  # inside the classes, `list` is a method


class Files:
    """Relative paths start at /workspace. Failures are the usual kinds of OSError."""

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox

    def read(self, path: StrPath, *, encoding: str = "utf-8", errors: str = "surrogateescape") -> str:
        """The text, with line ends as they are. By default `write` gives any bytes back unchanged."""
        return self.read_bytes(path).decode(encoding, errors)

    def read_bytes(self, path: StrPath) -> bytes:
        return engine.read_file(self._sandbox._handle, path).wait()

    def write(self, path: StrPath, text_or_bytes: Data) -> None:
        """Replaces the contents, and makes the directories above as needed. Text is written as UTF-8."""
        engine.write_file(self._sandbox._handle, path, text_or_bytes).wait()

    def list(self, path: StrPath = ".") -> _Names:
        """The names in a directory, sorted."""
        return engine.list_files(self._sandbox._handle, path).wait()

    def exists(self, path: StrPath) -> bool:
        return engine.file_exists(self._sandbox._handle, path).wait()

    def remove(self, path: StrPath) -> None:
        """Removes a file or a whole tree."""
        engine.remove_file(self._sandbox._handle, path).wait()

    def upload(self, host: StrPath, path: StrPath) -> None:
        """Copies a file or a tree in, with modes, times and symbolic links."""
        engine.upload(self._sandbox._handle, host, path).wait()

    def download(self, path: StrPath, host: StrPath) -> None:
        """Copies a file or a tree out, with modes, times and symbolic links."""
        engine.download(self._sandbox._handle, path, host).wait()


class AsyncFiles:
    """The calls of `Files` as coroutines."""

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox

    async def read(self, path: StrPath, *, encoding: str = "utf-8", errors: str = "surrogateescape") -> str:
        return (await self.read_bytes(path)).decode(encoding, errors)

    async def read_bytes(self, path: StrPath) -> bytes:
        return await engine.read_file(self._sandbox._handle, path).wait_async()

    async def write(self, path: StrPath, text_or_bytes: Data) -> None:
        await engine.write_file(self._sandbox._handle, path, text_or_bytes).wait_async()

    async def list(self, path: StrPath = ".") -> _Names:
        return await engine.list_files(self._sandbox._handle, path).wait_async()

    async def exists(self, path: StrPath) -> bool:
        return await engine.file_exists(self._sandbox._handle, path).wait_async()

    async def remove(self, path: StrPath) -> None:
        await engine.remove_file(self._sandbox._handle, path).wait_async()

    async def upload(self, host: StrPath, path: StrPath) -> None:
        await engine.upload(self._sandbox._handle, host, path).wait_async()

    async def download(self, path: StrPath, host: StrPath) -> None:
        await engine.download(self._sandbox._handle, path, host).wait_async()
