"""Shows what a command or a piece of code gave.

A notebook trusts its kernel's output, and a script there can run code in the kernel, outside the sandbox. So what
a sandbox made is shown only as text, as an image, or in a frame that runs no script and loads nothing.
"""

from __future__ import annotations

import base64
import html
import re

from .._results import Display, Execution, Result
from .markup import RED, block, escape, preformatted, remark

_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp", "image/svg+xml")
_LONGEST_TEXT = 20_000
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*[mK]")
_FRAME_POLICY = "default-src 'none';img-src data:;style-src 'unsafe-inline'"
_FRAME_HEAD = (
    f'<meta http-equiv="Content-Security-Policy" content="{_FRAME_POLICY}">'
    "<style>body{margin:8px;font:13px sans-serif}table{border-collapse:collapse;border:0}"
    "td,th{padding:4px 10px;border:0;border-bottom:1px solid #ddd;text-align:right}</style>"
)


def result_html(result: Result) -> str:
    return block(_streams(result) + _remarks(result, f"Exit code {result.exit_code}"))


def execution_bundle(execution: Execution) -> dict[str, str]:
    parts = [_streams(execution), *map(_display, execution.results)]
    if execution.text is not None and not any(shown.is_value for shown in execution.results):
        parts.append(_text(execution.text))
    if execution.error:
        parts.append(_text(execution.error.traceback or f"{execution.error.name}: {execution.error.value}", alarm=True))
    return _bundle("".join(parts) + _remarks(execution), execution.results)


def display_bundle(shown: Display) -> dict[str, str]:
    return _bundle(_display(shown), [shown])


def _bundle(page: str, displays: list[Display]) -> dict[str, str]:
    """A lone plot is also given as itself, for viewers and converters that take no HTML."""
    plots = [shown.png for shown in displays if shown.png]
    return {"text/html": block(page)} | ({"image/png": base64.b64encode(plots[0]).decode()} if len(plots) == 1 else {})


def _display(shown: Display) -> str:
    for mime in _IMAGES:
        if data := shown.data.get(mime):
            encoded = base64.b64encode(data.encode() if isinstance(data, str) else data).decode()
            source, description = f"data:{mime};base64,{encoded}", escape((shown.text or "")[:200])
            return f'<img src="{source}" alt="{description}" style="display:block;max-width:100%;background:#fff">'
    if shown.html:
        # Only a script could fit the frame to its content, so this goes by the rows of a table.
        rows = shown.html.count("<tr")
        height = min(30 + 25 * rows, 480) if rows else 160
        style = f"width:100%;height:{height}px;border:0;background:#fff;resize:vertical"
        return f'<iframe sandbox="" style="{style}" srcdoc="{html.escape(_FRAME_HEAD + shown.html)}"></iframe>'
    return _text(shown.markdown or shown.text or "")


def _streams(ended: Result | Execution) -> str:
    return _text(ended.stdout) + _text(ended.stderr, alarm=True)


def _text(text: str, *, alarm: bool = False) -> str:
    if len(text) > _LONGEST_TEXT:
        half = _LONGEST_TEXT // 2
        text = f"{text[:half]}\n… {len(text) - _LONGEST_TEXT} characters are not shown …\n{text[-half:]}"
    # As on a terminal, a carriage return starts its line again.
    lines = (line.rstrip("\r").rpartition("\r")[2] for line in _COLOUR_CODE.sub("", text).split("\n"))
    return preformatted(escape("\n".join(lines)), f"background:{RED}20" * alarm) if text else ""


def _remarks(ended: Result | Execution, *first: str) -> str:
    facts = {
        "Timed out": ended.timed_out,
        "The middle of the output was dropped": ended.truncated,
        f"Ran into the {ended.exceeded} limit": ended.exceeded,
    }
    return "".join(remark(text) for text in (*first, *filter(facts.get, facts)))
