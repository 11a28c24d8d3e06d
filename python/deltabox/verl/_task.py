"""What a row of the data set asks for."""

from __future__ import annotations

import dataclasses
import fnmatch
import json
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from .. import _arguments as arguments

_SANDBOX_OPTIONS = (
    *("workspace", "image", "user", "workdir", "mounts", "env", "network"),
    *("memory", "pids", "disk", "cpus", "engine", "store"),
)


@dataclasses.dataclass(frozen=True)
class Start:
    """All that decides a warm checkpoint. Tasks that agree in this share one."""

    options: str  # of Sandbox(), as JSON
    setup: str
    preload: str
    timeout: float


@dataclasses.dataclass(frozen=True)
class Task:
    start: Start
    submit: tuple[str, ...]
    hidden: str | None
    grade: str | None
    grade_timeout: float
    trust_submission: bool
    on_image: bool

    def submits(self, path: str) -> bool:
        """The last pattern that matches the path, or a directory above it, decides."""
        for pattern in reversed(self.submit):
            plain = pattern.removeprefix("!").removeprefix("./").rstrip("/")
            if fnmatch.fnmatchcase(path, plain) or fnmatch.fnmatchcase(path, f"{plain}/*"):
                return not pattern.startswith("!")
        return False

    def roots(self) -> list[str]:
        """The paths that all of a submission is under. None at all stands for the whole workspace."""
        roots = {
            os.path.normpath(re.sub(r"[^/]*[*?[].*", "", pattern, flags=re.DOTALL))
            for pattern in self.submit
            if not pattern.startswith("!")
        }
        return [] if "." in roots else sorted(roots)


def read_task(defaults: Mapping[str, Any] | None, row: Mapping[str, Any]) -> Task:
    own = (row.get("extra_info") or {}).get("task")
    fields = _fields("the agent loop's task", defaults) | _fields("extra_info.task", own)
    options = {name: fields.pop(name) for name in _SANDBOX_OPTIONS if name in fields}
    start = Start(
        options=json.dumps(options, sort_keys=True),
        setup=_text(fields, "setup") or "",
        preload=_text(fields, "preload") or "",
        timeout=_seconds(fields, "setup_timeout", 600),
    )
    submit = fields.pop("submit", None)
    hidden, grade, grade_timeout = (
        _text(fields, "hidden"),
        _text(fields, "grade"),
        _seconds(fields, "grade_timeout", 300),
    )
    if not isinstance(trust_submission := fields.pop("trust_submission", False), bool):
        raise arguments.wrong_type("trust_submission", "bool", trust_submission)
    if fields:
        raise ValueError(f"a task has no field {', '.join(map(repr, sorted(fields)))}")
    if submit is None:
        raise ValueError("a task needs `submit`: the paths of the workspace that are graded, such as ['src']")
    if not isinstance(submit, list) or not all(isinstance(pattern, str) for pattern in submit):
        raise arguments.wrong_type("submit", "a list of patterns", submit)
    for pattern in submit:
        if os.path.isabs(plain := pattern.removeprefix("!")) or not plain or ".." in plain.split("/"):
            raise ValueError(f"a pattern in submit must be a path inside the workspace, not {pattern!r}")
        if plain.rstrip("/") == ".":
            raise ValueError("submit takes '*', not '.', for the whole workspace")
    _check_paths(options.get("workspace"), hidden, options.get("mounts") or {})
    return Task(start, tuple(submit), hidden, grade, grade_timeout, trust_submission, on_image="image" in options)


def _check_paths(workspace: str | None, hidden: str | None, mounts: Mapping[str, str]) -> None:
    for name, path in (("workspace", workspace), ("hidden", hidden)):
        if path is not None and not os.path.exists(arguments.path(name, path)):
            raise ValueError(f"the task's `{name}` is not on this worker: {path}")
    if workspace and hidden and Path(hidden).resolve().is_relative_to(Path(workspace).resolve()):
        raise ValueError(f"`hidden` is inside the workspace, where the model can read it: {hidden}")
    for inside, on_host in mounts.items():
        if hidden and Path(hidden).resolve().is_relative_to(Path(on_host).resolve()):
            raise ValueError(f"`hidden` is inside the mount on {inside}, where the model can read it: {hidden}")


def _fields(name: str, given: Any) -> dict[str, Any]:
    if given is not None and not isinstance(given, Mapping):
        raise arguments.wrong_type(name, "a mapping", given)
    return dict(_plain(given or {}))


def _plain(value: Any) -> Any:
    """Undoes OmegaConf, NumPy and Parquet, which gives each row the fields of all the others, as None."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {name: _plain(item) for name, item in value.items() if item is not None}
    if isinstance(value, Iterable) and not isinstance(value, (str, bytes)):
        return [_plain(item) for item in value]
    if isinstance(value, float) and value.is_integer():  # a column of integers that has gaps
        return int(value)
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _text(fields: dict[str, Any], name: str) -> str | None:
    value: str | None = fields.pop(name, None)
    if value is not None:
        arguments.c_string(name, value)
    return value


def _seconds(fields: dict[str, Any], name: str, default: float) -> float:
    value = fields.pop(name, default)
    if isinstance(value, bool) or not isinstance(value, (int, float)) or not value > 0:
        raise ValueError(f"{name} must be a positive number of seconds, not {value!r}")
    return float(value)
