"""The user's values in a persisted search: actions, outcomes and notes. The keys written here are stored."""

from __future__ import annotations

import base64
import dataclasses
import pickle
import reprlib
from typing import Any, NoReturn

from .._results import Result


@dataclasses.dataclass(frozen=True)
class Unsaved:
    """Stands for a value that could not be pickled, or that this program cannot unpickle."""

    description: str
    reason: str

    def __str__(self) -> str:
        return self.description

    def __call__(self, box: object) -> NoReturn:
        raise TypeError(f"{self.description} was not persisted with its search: {self.reason}")


def encode(value: object, description: str | None = None) -> Any:
    """Gives JSON's values. Commands and their results need no pickle, so they depend on no name in any program."""
    if value is None or type(value) is str:
        return value
    if isinstance(value, Result):
        out, err = (base64.b64encode(stream).decode() for stream in (value.stdout_bytes, value.stderr_bytes))
        ending = [value.exit_code, value.timed_out, value.truncated, value.exceeded]
        return {"result": [value.stdout, value.stderr, out, err, *ending]}
    if isinstance(value, Unsaved):
        return {"description": value.description, "unsaved": value.reason}
    description = description or reprlib.repr(value)
    try:
        return {"description": description, "pickle": base64.b64encode(pickle.dumps(value)).decode()}
    except Exception as error:  # a class's own __reduce__ may raise anything
        return encode(Unsaved(description, str(error)))


def decode(stored: Any) -> Any:
    if not isinstance(stored, dict):
        return stored
    if "result" in stored:
        stdout, stderr, out, err, exit_code, timed_out, truncated, exceeded = stored["result"]
        streams = base64.b64decode(out), base64.b64decode(err)
        return Result(stdout, stderr, exit_code, timed_out, truncated, *streams, exceeded)
    if "unsaved" in stored:
        return Unsaved(stored["description"], stored["unsaved"])
    try:
        return pickle.loads(base64.b64decode(stored["pickle"]))
    except Exception as error:
        return Unsaved(stored["description"], str(error))


def is_unsaved(stored: Any) -> bool:
    return isinstance(stored, dict) and "unsaved" in stored
