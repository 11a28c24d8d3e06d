"""deltabox ps."""

from __future__ import annotations

import dataclasses
import datetime
import os
import sys

from .. import Program
from .._display.text import printable, size
from .._live import survey
from .._raw import api
from .listing import Report
from .terminal import table

_SHOWN_COMMAND = 60


def ps(given: str | None) -> Report:
    """It opens no store, so it starts no helper, and works where the sandboxes have used something up."""
    store = os.path.realpath(given or os.fsdecode(api.store_default()))
    found = survey(os.fsencode(store)).wait()
    now = datetime.datetime.now(datetime.timezone.utc)
    rows: list[tuple[str, ...]] = [("ID", "PID", "USER", "MEMORY", "DISK", "PROCESSES", "AGE", "COMMAND")]
    records = []
    for box in found.live:
        age = max((now - box.created).total_seconds(), 0)
        records.append(dataclasses.asdict(box) | {"created": box.created.isoformat(), "age_seconds": round(age, 3)})
        pid, user, command = _cells(box.owner)
        sizes = ("?" if count is None else size(count) for count in (box.memory_bytes, box.disk_bytes))
        processes = "?" if box.processes is None else str(box.processes)
        rows.append((printable(box.id), pid, user, *sizes, processes, _age(int(age)), command))
    lines = table(rows, numeric=(1, 3, 4, 5, 6)) if records else []
    lines.append(f"{len(records)} sandbox{'' if len(records) == 1 else 'es'} in {printable(store)}")
    for pid, user, command in map(_cells, found.not_answering):
        lines.append(f"Not answering: PID {pid} of {user}  {command}".rstrip())
    if found.not_answering:
        lines.append("Such a program is stopped, hung or of an earlier release. Its sandboxes are not listed.")
    silent = list(map(dataclasses.asdict, found.not_answering))
    return Report({"store": store, "sandboxes": records, "not_answering": silent}, lines)


def _cells(program: Program) -> tuple[str, str, str]:
    """A command is cut only for a terminal, so that grep finds all of it."""
    command = printable(program.command)
    if len(command) > _SHOWN_COMMAND and sys.stdout and sys.stdout.isatty():
        command = command[: _SHOWN_COMMAND - 3] + "..."
    return str(program.pid or "?"), printable(program.user), command


def _age(seconds: int) -> str:
    minutes, hours, days = seconds // 60, seconds // 3600, seconds // 86400
    if days:
        return f"{days}d{hours % 24:02}h"
    if hours:
        return f"{hours}h{minutes % 60:02}m"
    return f"{minutes}m{seconds % 60:02}s" if minutes else f"{seconds}s"
