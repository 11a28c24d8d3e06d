"""Shows what a command or a piece of code gave.

A notebook trusts its kernel's output, and a script there can run code in the kernel, outside the sandbox. So what
a sandbox made is shown only as text, as an image, or in a frame that runs no script and loads nothing.
"""

from __future__ import annotations

import base64
import html
import re
from collections.abc import Mapping, Sequence

from .markup import RED, block, escape, preformatted, remark

Formats = Mapping[str, str | bytes]
"""Those of one displayed object, by MIME type."""

_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp", "image/svg+xml")
_LONGEST_TEXT = 20_000
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*[mK]")
_FRAME_POLICY = "default-src 'none';img-src data:;style-src 'unsafe-inline'"
_FRAME_HEAD = (
    f'<meta http-equiv="Content-Security-Policy" content="{_FRAME_POLICY}">'
    "<style>body{margin:8px;font:13px sans-serif}table{border-collapse:collapse;border:0}"
    "td,th{padding:4px 10px;border:0;border-bottom:1px solid #ddd;text-align:right}</style>"
)


def bundle(page: str, displays: Sequence[Formats]) -> dict[str, str]:
    """A lone plot is also given as itself, for viewers and converters that take no HTML."""
    plots = [png for formats in displays if isinstance(png := formats.get("image/png"), bytes) and png]
    return {"text/html": block(page)} | ({"image/png": base64.b64encode(plots[0]).decode()} if len(plots) == 1 else {})


def displayed(formats: Formats) -> str:
    texts = {mime: data for mime, data in formats.items() if isinstance(data, str)}
    for mime in _IMAGES:
        if data := formats.get(mime):
            encoded = base64.b64encode(data.encode() if isinstance(data, str) else data).decode()
            source, description = f"data:{mime};base64,{encoded}", escape(texts.get("text/plain", "")[:200])
            return f'<img src="{source}" alt="{description}" style="display:block;max-width:100%;background:#fff">'
    if page := texts.get("text/html"):
        # Only a script could fit the frame to its content, so this goes by the rows of a table.
        rows = page.count("<tr")
        height = min(30 + 25 * rows, 480) if rows else 160
        style = f"width:100%;height:{height}px;border:0;background:#fff;resize:vertical"
        return f'<iframe sandbox="" style="{style}" srcdoc="{html.escape(_FRAME_HEAD + page)}"></iframe>'
    return printed(texts.get("text/markdown") or texts.get("text/plain", ""))


def streams(stdout: str, stderr: str) -> str:
    return printed(stdout) + printed(stderr, alarm=True)


def printed(text: str, *, alarm: bool = False) -> str:
    if len(text) > _LONGEST_TEXT:
        half = _LONGEST_TEXT // 2
        text = f"{text[:half]}\n… {len(text) - _LONGEST_TEXT} characters are not shown …\n{text[-half:]}"
    # As on a terminal, a carriage return starts its line again.
    lines = (line.rstrip("\r").rpartition("\r")[2] for line in _COLOUR_CODE.sub("", text).split("\n"))
    return preformatted(escape("\n".join(lines)), f"background:{RED}20" * alarm) if text else ""


def remarks(timed_out: bool, truncated: bool, exceeded: str | None) -> str:
    facts = {
        "Timed out": timed_out,
        "The middle of the output was dropped": truncated,
        f"Ran into the {exceeded} limit": exceeded,
    }
    return "".join(remark(text) for text in filter(facts.get, facts))
