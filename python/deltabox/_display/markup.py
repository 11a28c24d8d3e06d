"""Makes text safe to put in HTML and SVG, and has the colours, which suit light and dark pages alike."""

from __future__ import annotations

import html
import unicodedata

from .text import printable

BLUE, GREEN, GREY, RED = "#3b8eea", "#2da44e", "#8b949e", "#e5534b"
MONOSPACE = "ui-monospace,Menlo,Consolas,'DejaVu Sans Mono',monospace"


def escape(text: str) -> str:
    """Keeps tabs and newlines. Other control characters, and bytes that are not UTF-8, are spelt out."""
    lines = ("\t".join(map(printable, line.split("\t"))) for line in text.split("\n"))
    return html.escape("\n".join(lines))


def columns(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in text)


def fit(text: str, width: int) -> str:
    """One printable line of at most that many columns. It has yet to be escaped."""
    whole = printable(" ".join(text.split(maxsplit=width))[: width + 1])
    if columns(whole) <= width:
        return whole
    while columns(whole) >= width:
        whole = whole[:-1]
    return whole + "…"


def preformatted(content: str, style: str = "") -> str:
    """The content is markup already. A parser drops the newline that follows the tag."""
    plain = f"margin:0;padding:2px 0;background:none;color:inherit;font:12px/1.5 {MONOSPACE};white-space:pre-wrap"
    return f'<pre style="{plain};{style}">\n{content}</pre>'


def remark(text: str) -> str:
    return f'<div style="opacity:.7;font-size:12px">{escape(text)}</div>'


def block(content: str) -> str:
    """The classes keep MathJax from typesetting whatever lies between two dollar signs."""
    return f'<div class="tex2jax_ignore mathjax_ignore" style="text-align:left">{content}</div>'
