"""Draws a tree of checkpoints as SVG."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from .._errors import DeltaBoxError
from .._raw import api
from .._results import StoreUsage
from .markup import BLUE, GREEN, GREY, MONOSPACE, RED, block, columns, escape, fit
from .outline import Entry, Row, outline
from .text import size

_FIRST_VIEW, _FULL_VIEW = 30, 1000  # nodes
_LABEL_COLUMNS, _TOOLTIP_LENGTH = 56, 600
_ROW, _LANE, _CHARACTER, _BAR, _MARGIN, _TOP = 20, 16, 7.3, 80, 12, 56  # pixels
_SCORE_WIDTH, _SIZE_WIDTH = _BAR + 80, 130
_FAINT = ' opacity=".62"'


def draw_tree(entries: Sequence[Entry], heading: str, *, brief: bool = False) -> dict[str, str]:
    """Gives a MIME bundle. Unless it is `brief`, a large tree can be unfolded."""
    sizes = _Sizes()
    picture = _Picture(entries, _FIRST_VIEW, heading, sizes)
    page = f'<div style="overflow-x:auto">{picture.svg()}</div>'
    if picture.has_folds and not brief:
        whole = _Picture(entries, _FULL_VIEW, heading, sizes)
        summary = f"Show more of the {len(entries)} nodes" if whole.has_folds else f"Show all {len(entries)} nodes"
        page += (
            f'<details><summary style="cursor:pointer;font-size:12px">{summary}</summary>'
            f'<div style="overflow:auto;max-height:80vh">{whole.svg()}</div></details>'
        )
    return {"text/html": block(page), "image/svg+xml": picture.svg(standalone=True)}


class _Sizes:
    """Measures only what is drawn, and that once."""

    def __init__(self) -> None:
        self._usage: StoreUsage | None = None
        self._known: dict[Entry, str] = {}

    def of(self, entry: Entry) -> str:
        if entry not in self._known:
            self._known[entry] = self._measure(entry)
        return self._known[entry]

    def _measure(self, entry: Entry) -> str:
        if not (checkpoint := entry.checkpoint):
            return "released"
        with contextlib.suppress(DeltaBoxError, KeyError):  # another thread may release or evict it meanwhile
            if checkpoint.warm:
                return size(api.checkpoint_memory(checkpoint._handle).wait())
            self._usage = self._usage or checkpoint._store.usage()
            return f"{size(self._usage.checkpoints[checkpoint.id].own_bytes)} on disk"
        return ""


class _Picture:
    def __init__(self, entries: Sequence[Entry], most: int, heading: str, sizes: _Sizes) -> None:
        self._rows, self._heading, self._sizes = outline(entries, most), heading, sizes
        self.has_folds = any(row.folded for row in self._rows)
        self._scores = [entry.score for entry in entries if entry.score is not None]
        self._lowest, self._highest = min([0, *self._scores]), max(self._scores, default=0)
        self._chosen = [None, *(entry for entry in entries if entry.marked)][-1]
        labels_end = max(_x(row) + 12 + _CHARACTER * columns(_label(row)) for row in self._rows)
        remarks = max(columns(entry.remark) for entry in entries)
        after_labels = _SCORE_WIDTH * bool(self._scores) + round(_CHARACTER * remarks) + _SIZE_WIDTH + _MARGIN
        self._width = round(max(labels_end + 20 + after_labels, _CHARACTER * len(heading) + 2 * _MARGIN))
        self._middle = self._width - after_labels

    def svg(self, *, standalone: bool = False) -> str:
        """In a page it takes the page's colours. As an image it cannot see them, and so has a background."""
        width, height = self._width, _TOP + _ROW * len(self._rows)
        return "".join(
            [
                f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" role="img"',
                f' viewBox="0 0 {width} {height}" aria-label="{escape(self._heading)}" font-family="{MONOSPACE}"',
                ' font-size="12" fill="currentColor"',
                ' color="#1f2328"><rect width="100%" height="100%" fill="#fff"/>' if standalone else ">",
                *self._header(),
                *self._edges(),
                *(f"<g>{''.join(self._row(row))}</g>" for row in self._rows),
                "</svg>",
            ]
        )

    def _header(self) -> Iterator[str]:
        yield _text(_MARGIN - 4, 12, self._heading, ' font-weight="bold"')
        if self._scores:
            yield _text(self._middle, 34, "score", _FAINT)
        yield _text(self._width - _MARGIN, 34, "size", ' text-anchor="end"' + _FAINT)
        yield f'<path d="M{_MARGIN - 4} 44H{self._width - _MARGIN}" stroke="currentColor" opacity=".2"/>'

    def _edges(self) -> Iterator[str]:
        strokes = {False: f'stroke="{GREY}" stroke-width="1.2"', True: f'stroke="{BLUE}" stroke-width="2.5"'}
        for marked, stroke in strokes.items():
            path = "".join(_edge(row.parent, row) for row in self._rows if row.parent and row.marked == marked)
            if path:
                yield f'<path d="{path}" fill="none" {stroke}/>'

    def _row(self, row: Row) -> Iterator[str]:
        x, y, entry = _x(row), _y(row), row.entries[0]
        if not row.folded:
            told = [entry.label, entry.failure, entry.checkpoint and entry.checkpoint.id]
            yield "<title>" + escape("\n".join(part[:_TOOLTIP_LENGTH] for part in told if part)) + "</title>"
        band = f'<rect y="{y - _ROW // 2}" width="{self._width}" height="{_ROW}"'
        if entry is self._chosen:
            yield f'{band} rx="4" fill="{BLUE}" opacity=".16"/>'
        elif row.index % 2:
            yield f'{band} opacity=".04"/>'
        yield _dot(row)
        faint = _FAINT if row.folded or not entry.checkpoint else ""
        yield _text(x + 12, y, _label(row), faint or ' font-weight="bold"' * row.marked)
        if scores := [one.score for one in row.entries if one.score is not None]:
            yield from self._score(row, max(scores), faint)
        elif entry.failure and not row.folded:
            yield _text(self._middle, y, fit(entry.failure.partition(":")[0], 22), f' fill="{RED}"')
        if not row.folded:
            if entry.remark:
                yield _text(self._middle, y, entry.remark, _FAINT)
            yield _text(self._width - _MARGIN, y, self._sizes.of(entry), ' text-anchor="end"' + faint)

    def _score(self, row: Row, score: float, faint: str) -> Iterator[str]:
        share = (score - self._lowest) / (self._highest - self._lowest or 1)
        bar = f'<rect x="{self._middle}" y="{_y(row) - 4}" height="8" rx="2"'
        colour = GREEN if row.entries[0] is self._chosen else BLUE if row.marked else GREY
        yield f'{bar} width="{_BAR}" opacity=".1"/>{bar} width="{_BAR * share:.1f}" fill="{colour}"{faint}/>'
        yield _text(self._middle + _BAR + 8, _y(row), f"{'≤' * row.folded}{score:.4g}", faint)


def _label(row: Row) -> str:
    if not row.folded:
        return fit(row.entries[0].label, _LABEL_COLUMNS)
    failed = sum(1 for entry in row.entries if entry.failure)
    return f"{len(row.entries)} more" + (f", {failed} failed" if failed else "")


def _dot(row: Row) -> str:
    x, y, entry = _x(row), _y(row), row.entries[0]
    colour = BLUE if row.marked else GREY
    if row.folded:
        return f'<path d="M{x - 4} {y}h8M{x} {y - 4}v8" stroke="{colour}" stroke-width="1.5"/>'
    if entry.failure:
        return f'<path d="M{x - 4} {y - 4}l8 8m0 -8l-8 8" stroke="{RED}" stroke-width="2"/>'
    if entry.checkpoint:
        return f'<circle cx="{x}" cy="{y}" r="4.5" fill="{colour}"/>'
    return f'<circle cx="{x}" cy="{y}" r="3.5" fill="none" stroke="{colour}" stroke-width="1.5"/>'


def _edge(parent: Row, row: Row) -> str:
    start = f"M{_x(parent)} {_y(parent) + 4}"
    return start + (f"V{_y(row) - 4}" if row.lane == parent.lane else f"V{_y(row) - 7}q0 7 7 7H{_x(row) - 4}")


def _text(x: int, middle: int, text: str, attributes: str) -> str:
    return f'<text x="{x}" y="{middle + 4}"{attributes}>{escape(text)}</text>'


def _x(row: Row) -> int:
    return _MARGIN + _LANE * row.lane


def _y(row: Row) -> int:
    return _TOP + _ROW * row.index
