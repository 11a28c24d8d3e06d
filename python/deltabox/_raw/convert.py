"""Copies each kind of db_result into Python values."""

from __future__ import annotations

import os
from typing import Any, NamedTuple

from .._diff import Diff
from .._diff.change import Blob, Change
from .._results import CheckpointSize, Display, Execution, ExecutionError, Limit, ProcessInfo, Result, StoreUsage
from .library import Library

_LIMITS: tuple[Limit | None, ...] = (None, "memory", "pids", "disk")  # by DB_LIMIT_


class CheckpointRecord(NamedTuple):
    handle: int
    parent: int
    id: str
    name: str | None
    created_ns: int
    persisted: bool
    warm: bool


class ProcessOutput(NamedTuple):
    data: bytes
    truncated: bool
    running: bool


def nothing(library: Library, result: Any) -> None:
    return None


def store(library: Library, result: Any) -> tuple[int, str]:
    return result.store, os.fsdecode(library.read(result.name))


def sandboxes(library: Library, result: Any) -> list[int]:
    return [result.sandboxes[index] for index in range(result.sandbox_count)]


def checkpoints(library: Library, result: Any) -> list[int]:
    return [result.checkpoints[index] for index in range(result.checkpoint_count)]


def checkpoint(library: Library, result: Any) -> CheckpointRecord:
    name = library.read(result.name).decode("utf-8", "surrogateescape")
    return CheckpointRecord(
        handle=result.checkpoint,
        parent=result.parent,
        id=library.text(result.id),
        name=name or None,
        created_ns=result.created_ns,
        persisted=bool(result.persisted),
        warm=bool(result.warm),
    )


def byte_count(library: Library, result: Any) -> int:
    return int(result.bytes)


def usage(library: Library, result: Any) -> StoreUsage:
    sizes = (result.sizes[index] for index in range(result.size_count))
    damaged = (result.damaged[index] for index in range(result.damaged_count))
    return StoreUsage(
        bytes=result.bytes,
        checkpoints={library.text(size.id): CheckpointSize(size.bytes, size.own_bytes) for size in sizes},
        damaged={os.fsdecode(library.read(record.id)): library.text(record.reason) for record in damaged},
    )


def command(library: Library, result: Any) -> Result:
    out, err = library.read(result.out), library.read(result.err)
    return Result(
        stdout=out.decode("utf-8", "replace"),
        stderr=err.decode("utf-8", "replace"),
        exit_code=result.exit_code,
        timed_out=bool(result.timed_out),
        truncated=bool(result.truncated),
        stdout_bytes=out,
        stderr_bytes=err,
        exceeded=_LIMITS[result.exceeded],
    )


def execution(library: Library, result: Any) -> Execution:
    text = library.text
    error = None
    if result.error_name.data:
        error = ExecutionError(text(result.error_name), text(result.error_value), text(result.error_traceback))
    return Execution(
        text=text(result.text) if result.text.data else None,
        stdout=text(result.out),
        stderr=text(result.err),
        error=error,
        results=_displays(library, result) if result.display_count else [],
        timed_out=bool(result.timed_out),
        truncated=bool(result.truncated),
        exceeded=_LIMITS[result.exceeded],
    )


def _displays(library: Library, result: Any) -> list[Display]:
    objects: dict[int, Display] = {}
    for entry in result.displays[0 : result.display_count]:
        display = objects.setdefault(entry.object, Display({}, bool(entry.is_value)))
        mime = library.text(entry.mime)
        binary = mime == "application/pdf" or (mime.startswith("image/") and mime != "image/svg+xml")
        display.data[mime] = library.read(entry.data) if binary else library.text(entry.data)
    return list(objects.values())


def processes(library: Library, result: Any) -> list[ProcessInfo]:
    entries = (result.processes[index] for index in range(result.process_count))
    return [ProcessInfo(entry.pid, entry.ppid, library.text(entry.command)) for entry in entries]


def started(library: Library, result: Any) -> tuple[int, int]:
    return result.process, result.pid


def exit_code(library: Library, result: Any) -> int | None:
    return None if result.running else int(result.exit_code)


def process_output(library: Library, result: Any) -> ProcessOutput:
    return ProcessOutput(library.read(result.out), bool(result.truncated), bool(result.running))


def data(library: Library, result: Any) -> bytes:
    return library.read(result.data)


def names(library: Library, result: Any) -> list[str]:
    return [os.fsdecode(library.read(result.names[index])) for index in range(result.name_count)]


def exists(library: Library, result: Any) -> bool:
    return bool(result.exists)


def diff(library: Library, result: Any) -> Diff:
    def change(entry: Any) -> Change:
        old, new = (
            Blob(entry.old_mode, library.read(entry.old_data)),
            Blob(entry.new_mode, library.read(entry.new_data)),
        )
        return Change(library.read(entry.path), old, new)

    return Diff([change(result.changes[index]) for index in range(result.change_count)])
