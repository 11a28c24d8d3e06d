"""Colours a diff."""

from __future__ import annotations

import os
from collections.abc import Sequence

from .._raw.api import Change, Form, git_patch, renames
from .markup import BLUE, GREEN, MONOSPACE, RED, block, escape, preformatted, remark

# A notebook keeps its outputs, and a browser has to lay them out.
_MOST_FILES, _MOST_LINES, _LONGEST_LINE, _LARGEST_FILE = 100, 2000, 500, 1 << 20
_STYLES = {"+": f"background:{GREEN}30", "-": f"background:{RED}30", "@": f"color:{BLUE}", "\\": "opacity:.7"}


def diff_html(changes: Sequence[Change], forms: Sequence[Form]) -> str:
    form_of = {change.path: form for change, form in zip(changes, forms, strict=False)}
    files = _join_renames(changes, forms)
    parts, room = [], _MOST_LINES
    for name, change in files[:_MOST_FILES]:
        lines, notes = _compare(change, [form_of[change.path]] if forms else [])
        shown = "".join(map(_line, lines[:room]))
        if len(lines) > room:
            notes.append(f"{len(lines) - room} more lines are in patch()")
        room = max(room - len(lines), 0)
        body = (preformatted(shown) if shown else "") + "".join(map(remark, notes))
        parts.append(f"<details open>{_summary(name, change, lines)}{body}</details>")
    if len(files) > _MOST_FILES:
        parts.append(remark(f"{len(files) - _MOST_FILES} more files are in patch()"))
    return block("".join(parts) or remark("No changes"))


def _join_renames(changes: Sequence[Change], forms: Sequence[Form]) -> list[tuple[str, Change]]:
    """Gives each file with the name to show."""
    files = {change.path: (os.fsdecode(change.path), change) for change in changes}
    for old_path, new_path in renames(changes, forms).wait():
        (old_name, removal), (new_name, addition) = files.pop(old_path), files[new_path]
        files[new_path] = (f"{old_name} → {new_name}", addition._replace(old=removal.old))
    return list(files.values())


def _compare(change: Change, forms: list[Form]) -> tuple[list[str], list[str]]:
    """Gives the lines of its hunks, and what else there is to say."""
    sizes = f"from {len(change.old.data)} to {len(change.new.data)} bytes"
    if max(len(change.old.data), len(change.new.data)) > _LARGEST_FILE:
        return [], [f"Too large to show, {sizes}"]
    lines: list[str] = []
    notes: list[str] = []
    in_hunk = False
    for line in git_patch([change], forms).wait().decode().split("\n")[:-1]:
        in_hunk = line.startswith("@@") or (in_hunk and not line.startswith("diff "))
        if in_hunk:
            lines.append(line)
        elif line == "GIT binary patch":
            return lines, [*notes, f"Binary, {sizes}"]
        elif line.startswith(("old mode ", "new mode ")):
            notes.append(line)
    return lines, notes


def _summary(name: str, change: Change, lines: list[str]) -> str:
    kind = "" if change.old.mode and change.new.mode else " (added)" if change.new.mode else " (removed)"
    counts = "".join(
        f' <span style="color:{colour}">{sign}{count}</span>'
        for sign, colour in (("+", GREEN), ("-", RED))
        if (count := sum(line.startswith(sign) for line in lines))
    )
    return f'<summary style="cursor:pointer;font:12px/2 {MONOSPACE}"><b>{escape(name)}</b>{kind}{counts}</summary>'


def _line(line: str) -> str:
    text = escape(line[:_LONGEST_LINE]) + "…" * (len(line) > _LONGEST_LINE)
    return f'<span style="display:block;{_STYLES.get(line[0], "")}">{text}</span>'
