"""Reads and writes with the rights of a user. `Sandbox.files` has root's, so the others go through commands."""

from __future__ import annotations

import dataclasses
import errno
import itertools
import os
import stat
from pathlib import PurePosixPath

from inspect_ai.util import OutputLimitExceededError, SandboxEnvironmentLimits, SandboxUserUnsupportedError

from .._containers.container import ROOT, SYSTEM_PROGRAMS, Container

_BLOCK = 2**20
_BLOCKS_PER_COMMAND = 15  # a result keeps 16 MiB


async def read(container: Container, file: str, user: str | None) -> bytes:
    path, limit = container.path(file), SandboxEnvironmentLimits.MAX_READ_FILE_SIZE
    other = await _unless_root(container, user)
    if other:
        await other.require(path, os.R_OK)
    status = await container.sandbox.aio.files.stat(path)
    _require_regular(status, path)
    if status.st_size <= limit:
        contents = await (other.read(path, limit) if other else container.sandbox.aio.files.read_bytes(path))
        if len(contents) <= limit:  # it may have grown
            return contents
    raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None)


async def write(container: Container, file: str, contents: str | bytes, user: str | None) -> None:
    path, files = container.path(file), container.sandbox.aio.files
    other = await _unless_root(container, user)
    if other:
        await other.require(path, os.W_OK)
    if exists := await files.exists(path):
        _require_regular(await files.stat(path), path)
    if other:
        await other.run('mkdir -p "${1%/*}/" && cat >"$1"', path, stdin=contents)
    else:
        await files.write(path, contents, user=None if exists else 0)


def _require_regular(status: os.stat_result, path: str) -> None:
    if stat.S_ISDIR(status.st_mode):
        raise _error(errno.EISDIR, path)
    if not stat.S_ISREG(status.st_mode):
        raise OSError(errno.EINVAL, "Not a regular file", path)


def _error(number: int, path: str) -> OSError:
    return OSError(number, os.strerror(number), path)


async def _unless_root(container: Container, user: str | None) -> _User | None:
    if user == "":
        raise SandboxUserUnsupportedError("the user must not be empty")
    if (user or container.origin.user) in ROOT:
        return None
    result = await container.run(["/bin/sh", "-c", "id -u && id -G"], user=user, cwd="/", env=SYSTEM_PROGRAMS)
    if result.exit_code:
        raise SandboxUserUnsupportedError(result.stderr.strip())
    uid, *groups = map(int, result.stdout.split())
    return _User(container, user, uid, set(groups))


@dataclasses.dataclass(frozen=True)
class _User:
    container: Container
    name: str | None
    uid: int
    groups: set[int]

    async def run(self, script: str, path: str, stdin: str | bytes | None = None) -> bytes:
        command = ["/bin/sh", "-c", script, "sh", path]
        result = await self.container.run(command, user=self.name, cwd="/", env=SYSTEM_PROGRAMS, stdin=stdin)
        if result.exit_code:
            message = result.stderr.strip()
            numbers = [number for number in errno.errorcode if message.endswith(os.strerror(number))]
            raise _error(numbers[0], path) if numbers else OSError(f"{path}: {message}")
        return result.stdout_bytes

    async def read(self, path: str, limit: int) -> bytes:
        """Stops soon after the limit."""
        pieces = []
        for done in itertools.count(_BLOCKS_PER_COMMAND, _BLOCKS_PER_COMMAND):
            skip = done - _BLOCKS_PER_COMMAND
            pieces.append(await self.run(f'dd if="$1" bs={_BLOCK} skip={skip} count={_BLOCKS_PER_COMMAND}', path))
            if len(pieces[-1]) < _BLOCKS_PER_COMMAND * _BLOCK or done * _BLOCK > limit:
                break
        return b"".join(pieces)

    async def require(self, path: str, right: int) -> None:
        """The kernel takes an emulated user for root, so the modes are checked here."""
        if self.uid == 0 or not await self.container.emulates_users():
            return
        target = os.fsdecode(await self.run('readlink -f "$1" || true', path)).removesuffix("\n")
        for name in {path, target or path}:
            if not await self._may(PurePosixPath(name), right):
                raise _error(errno.EACCES, path)

    async def _may(self, path: PurePosixPath, right: int) -> bool:
        above = 0
        for step in [*reversed(path.parents), path]:
            try:
                status = await self.container.sandbox.aio.files.stat(step)
            except FileNotFoundError:
                return right != os.W_OK or bool(above & os.W_OK)
            above = status.st_mode >> (6 if status.st_uid == self.uid else 3 if status.st_gid in self.groups else 0)
            if not above & (right if step == path else os.X_OK):
                return False
        return True
