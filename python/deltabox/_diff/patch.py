"""Writes changes in git's patch format."""

from __future__ import annotations

import base64
import difflib
import hashlib
import re
import string
import zlib
from collections.abc import Iterator

from .change import LINK, NOTHING, Blob, Change

_LINE = re.compile(r"[^\n]*\n|[^\n]+")  # str.splitlines would also split at CR and form feeds
_UNSAFE = re.compile(rb'[^ -~]|["\\]')
_LENGTHS = " " + string.ascii_uppercase + string.ascii_lowercase  # how a line of a binary patch gives its bytes


def patch(change: Change) -> str:
    path, old, new = change
    if old.mode and new.mode and (old.mode == LINK) != (new.mode == LINK):
        return patch(Change(path, old, NOTHING)) + patch(Change(path, NOTHING, new))
    return "".join(_lines(change))


def _lines(change: Change) -> Iterator[str]:
    path, old, new = change
    before, after = _quoted(b"a/" + path), _quoted(b"b/" + path)
    yield f"diff --git {before} {after}\n"
    if not old.mode:
        yield f"new file mode {new.mode:o}\n"
    elif not new.mode:
        yield f"deleted file mode {old.mode:o}\n"
    elif old.mode != new.mode:
        yield f"old mode {old.mode:o}\nnew mode {new.mode:o}\n"
    if old.mode and new.mode and old.data == new.data:
        return
    yield f"index {_id(old)}..{_id(new)}" + (f" {old.mode:o}\n" if old.mode == new.mode else "\n")
    old_lines, new_lines = _text(old), _text(new)
    if old_lines is None or new_lines is None:
        yield "GIT binary patch\n"
        yield from _literal(new.data)
        yield from _literal(old.data)  # for --reverse
        return
    end = "\t" if b" " in path else ""
    names = (before + end if old.mode else "/dev/null", after + end if new.mode else "/dev/null")
    for line in difflib.unified_diff(old_lines, new_lines, *names):
        yield line if line.endswith("\n") else line + "\n\\ No newline at end of file\n"


def _quoted(name: bytes) -> str:
    escaped = _UNSAFE.sub(lambda match: b"\\%03o" % match[0][0], name)
    return (name if escaped == name else b'"' + escaped + b'"').decode("ascii")


def _id(blob: Blob) -> str:
    if not blob.mode:
        return "0" * 40
    return hashlib.sha1(b"blob %d\0" % len(blob.data) + blob.data, usedforsecurity=False).hexdigest()


def _text(blob: Blob) -> list[str] | None:
    """Text in another encoding goes as binary, so that the patch is always UTF-8."""
    try:
        return None if b"\0" in blob.data else _LINE.findall(blob.data.decode())
    except UnicodeDecodeError:
        return None


def _literal(data: bytes) -> Iterator[str]:
    yield f"literal {len(data)}\n"
    packed, step = zlib.compress(data), len(_LENGTHS) - 1
    for start in range(0, len(packed), step):
        piece = packed[start : start + step]
        yield f"{_LENGTHS[len(piece)]}{base64.b85encode(piece, pad=True).decode()}\n"
    yield "\n"
