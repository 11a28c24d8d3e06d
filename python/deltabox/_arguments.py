"""Checks the caller's arguments and encodes them for C."""

from __future__ import annotations

import math
import numbers
import operator
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

T = TypeVar("T")

StrPath = str | os.PathLike[str]
Data = str | bytes | bytearray | memoryview
Size = int | str
Command = str | Sequence[StrPath]
User = str | int

_LONGEST_MS = 10**12  # thirty years, and well inside Go's time.Duration
_LARGEST_SIZE = 2**63 - 1
_SIZE = re.compile(r"\s*(\d+(?:\.\d+)?)\s*(?:([kmgt])i?)?b?\s*", re.IGNORECASE | re.ASCII)


def wrong_type(name: str, wanted: str, value: object) -> TypeError:
    return TypeError(f"{name} must be {wanted}, not {type(value).__name__}")


def utf8(name: str, value: str) -> bytes:
    """Surrogate escapes turn back into the bytes that they stand for, as in file names."""
    if not isinstance(value, str):
        raise wrong_type(name, "str", value)
    return value.encode("utf-8", "surrogateescape")


def c_string(name: str, value: str) -> bytes:
    return _without_nul(name, utf8(name, value))


def nonempty(name: str, value: str) -> bytes:
    if isinstance(value, str) and not value:
        raise ValueError(f"{name} must not be empty")
    return c_string(name, value)


def path(name: str, value: StrPath) -> bytes:
    if not isinstance(value, (str, bytes, os.PathLike)):
        raise wrong_type(name, "a path", value)
    encoded = os.fsencode(value)
    if not encoded:
        raise ValueError(f"{name} must not be empty")
    return _without_nul(name, encoded)


def host_path(name: str, value: StrPath) -> bytes:
    """Made absolute now, because the working directory may change before the engine gets to it."""
    encoded = path(name, value)
    return encoded if os.path.isabs(encoded) else os.path.join(os.getcwdb(), encoded)


def _without_nul(name: str, encoded: bytes) -> bytes:
    if 0 in encoded:
        raise ValueError(f"{name} must not contain a NUL character")
    return encoded


def data(name: str, value: Data) -> bytes:
    if isinstance(value, str):
        return utf8(name, value)
    if not isinstance(value, (bytes, bytearray, memoryview)):
        raise wrong_type(name, "str or bytes", value)
    return bytes(value)


def command(value: Command) -> tuple[bytes, list[bytes]]:
    """Gives the text for a shell, or else the arguments of a program."""
    if isinstance(value, str):
        return c_string("command", value), []
    if not isinstance(value, Sequence) or isinstance(value, (bytes, bytearray, memoryview)):
        raise wrong_type("command", "str or a list of str", value)
    if not value:
        raise ValueError("command must not be an empty list")
    return b"", [_argument(f"command[{i}]", word) for i, word in enumerate(value)]


def _argument(name: str, value: StrPath) -> bytes:
    return path(name, value) if isinstance(value, os.PathLike) else c_string(name, value)


def user(value: User | None) -> bytes | None:
    if value is None:
        return None
    if isinstance(value, str):
        return nonempty("user", value)
    if not hasattr(value, "__index__"):
        raise wrong_type("user", "a name or a number", value)
    return b"%d" % integer("user", value, 0)


def environment(env: Mapping[str, str] | None) -> list[bytes]:
    if env is None:
        return []
    if not isinstance(env, Mapping):
        raise wrong_type("env", "a mapping of str to str", env)
    encoded = []
    for name, value in env.items():
        key = nonempty("a name in env", name)
        if b"=" in key:
            raise ValueError(f"a name in env must not contain '=': {name!r}")
        encoded.append(key + b"=" + c_string(f"env[{name!r}]", value))
    return encoded


def callback(name: str, value: T | None) -> T | None:
    if value is not None and not callable(value):
        raise wrong_type(name, "callable", value)
    return value


def milliseconds(timeout: float | None) -> int:
    """Negative means no limit."""
    if timeout is None:
        return -1
    if isinstance(timeout, bool) or not isinstance(timeout, (int, float, numbers.Real)):
        raise wrong_type("timeout", "a number of seconds or None", timeout)
    if not timeout >= 0:
        raise ValueError(f"timeout must not be negative or NaN: {timeout!r}")
    return -1 if timeout * 1000 > _LONGEST_MS else math.ceil(timeout * 1000)


def integer(name: str, value: Any, lowest: int, highest: int = 2**31 - 1) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise wrong_type(name, "int", value)
    number = operator.index(value)
    if not lowest <= number <= highest:
        raise ValueError(f"{name} must be from {lowest} to {highest}, not {number}")
    return number


def size(name: str, value: Size, lowest: int = 1) -> int:
    """Bytes, or text such as "512M" or "1.5GiB". The units are powers of 1024."""
    if isinstance(value, str):
        found = _SIZE.fullmatch(value)
        if not found:
            raise ValueError(f"{name} must be bytes or a size such as '2G', not {value!r}")
        value = int(float(found[1]) * 1024 ** " kmgt".index((found[2] or " ").lower()))
    return integer(name, value, lowest, _LARGEST_SIZE)


def choice(name: str, value: str, choices: tuple[str, ...]) -> str:
    if not isinstance(value, str):
        raise wrong_type(name, "str", value)
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value
