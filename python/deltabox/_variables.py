"""Turns values into what `set` sends, and the interpreter's replies into values or errors."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from . import _arguments as arguments
from . import _convert as convert
from ._errors import DeltaBoxError, LimitExceeded, TooLarge
from ._raw import api

_ERRORS: dict[str, type[Exception]] = {
    "NameError": NameError,
    "TypeError": TypeError,
    "ValueError": ValueError,
    "ModuleNotFoundError": ModuleNotFoundError,
    "MemoryError": LimitExceeded,
    "TooLarge": TooLarge,
}
_LONGEST_MESSAGE = 2000


def _codec() -> ModuleType:
    from . import _values  # a link to the interpreter's own file, which most programs never need

    return _values


def name(given: str) -> bytes:
    arguments.utf8("name", given)
    return str(_codec().variable_name(given)).encode()


def encode(variable: str, value: object) -> bytes:
    try:
        return b"".join(_codec().encode(value, variable))
    except _codec().TooLarge as error:
        raise TooLarge(str(error)) from None


def check(variable: str, raw: api.Result) -> None:
    """Raises what went wrong inside. A reply that is whole counts, even if the timeout came just before it."""
    if raw.error is None and raw.exit_code == 0:
        return
    kind, message = (convert.text(text[:_LONGEST_MESSAGE]) for text in (raw.error or (b"", b""))[:2])
    if raw.exceeded and kind not in _ERRORS:
        raise LimitExceeded(f"moving {variable} ran into the {convert.LIMITS[raw.exceeded]} limit: {message}")
    if raw.timed_out:
        raise TimeoutError(f"moving {variable} timed out")
    if kind == "ModuleNotFoundError":
        message = f"{variable} needs a package that the sandbox's Python lacks: {message}"
    if kind in _ERRORS:
        raise _ERRORS[kind](message or f"{kind} while moving {variable}")
    raise DeltaBoxError(f"{variable} could not be moved: {kind}: {message}")


def decode(variable: str, raw: api.Result) -> Any:
    check(variable, raw)
    found = [display.data for display in raw.displays if display.mime == b"application/cbor"]
    try:
        return _codec().decode(found[0] if found else b"")
    except _codec().TooLarge as error:
        raise TooLarge(str(error)) from None
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(f"{variable} needs a package that this Python lacks: {error}") from None
    except Exception as error:
        reason = str(error)[:_LONGEST_MESSAGE]
        raise DeltaBoxError(f"what the sandbox sent for {variable} cannot be read: {reason}") from None
