"""Makes the public results of the raw ones."""

from __future__ import annotations

import datetime
import os

from ._raw import api
from ._results import CheckpointSize, Display, Execution, ExecutionError, Limit, ProcessInfo, Result, StoreUsage

LIMITS: dict[int, Limit] = {api.LIMIT_MEMORY: "memory", api.LIMIT_PIDS: "pids", api.LIMIT_DISK: "disk"}


def text(data: bytes) -> str:
    return data.decode("utf-8", "replace")


def instant(nanoseconds: int) -> datetime.datetime:
    return datetime.datetime.fromtimestamp(nanoseconds / 1e9, datetime.timezone.utc)


def result(raw: api.Result) -> Result:
    return Result(
        stdout=text(raw.out),
        stderr=text(raw.err),
        exit_code=raw.exit_code,
        timed_out=raw.timed_out,
        truncated=raw.truncated,
        stdout_bytes=raw.out,
        stderr_bytes=raw.err,
        exceeded=LIMITS.get(raw.exceeded),
        running=raw.running,
    )


def execution(raw: api.Result) -> Execution:
    return Execution(
        text=None if raw.text is None else text(raw.text),
        stdout=text(raw.out),
        stderr=text(raw.err),
        error=None if raw.error is None else ExecutionError(*map(text, raw.error)),
        results=_displays(raw.displays),
        timed_out=raw.timed_out,
        truncated=raw.truncated,
        exceeded=LIMITS.get(raw.exceeded),
        running=raw.running,
    )


def _displays(formats: list[api.Display]) -> list[Display]:
    objects: dict[int, Display] = {}
    for raw in formats:
        mime = text(raw.mime)
        binary = mime == "application/pdf" or (mime.startswith("image/") and mime != "image/svg+xml")
        objects.setdefault(raw.object, Display({}, raw.is_value)).data[mime] = raw.data if binary else text(raw.data)
    return list(objects.values())


def processes(all_raw: list[api.ProcessInfo]) -> list[ProcessInfo]:
    return [ProcessInfo(raw.pid, raw.ppid, text(raw.command)) for raw in all_raw]


def status(raw: api.FileStatus) -> os.stat_result:
    times = {"st_atime": raw.accessed, "st_mtime": raw.modified, "st_ctime": raw.changed}
    named: dict[str, float] = {"st_blksize": raw.block_size, "st_blocks": raw.blocks, "st_rdev": raw.special_device}
    for name, time in times.items():
        named[name], named[f"{name}_ns"] = time.sec + time.nsec * 1e-9, time.sec * 10**9 + time.nsec
    first = raw.mode, raw.inode, raw.device, raw.links, raw.uid, raw.gid, raw.size
    return os.stat_result((*first, *(time.sec for time in times.values())), named)


def usage(raw: api.Usage) -> StoreUsage:
    return StoreUsage(
        bytes=raw.bytes,
        checkpoints={text(size.id): CheckpointSize(size.bytes, size.own_bytes) for size in raw.sizes},
        damaged={os.fsdecode(record.id): text(record.reason) for record in raw.damaged},
    )
