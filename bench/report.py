"""Turns results into text, Markdown and plots."""

import json
from collections import Counter
from pathlib import Path

from .scenarios import NAMES

BEGIN, END = "<!-- BEGIN RESULTS -->", "<!-- END RESULTS -->"
_TARGET_COLUMNS = ["Measure", "Figure", "Target", "Met"]
_TIMING_COLUMNS = [
    "Milliseconds",
    "p50",
    "p99",
    "Blocking p50",
    "Blocking p99",
    "Next step p50",
    "Spare hits",
    "Samples",
]


def _number(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:#.3g}"


def _target_row(entry: dict) -> list[str]:
    if "not_run" in entry:
        return [entry["name"], f"not run: {entry['not_run']}", "", ""]
    met = {True: "yes", False: "**no**", None: ""}[entry.get("met")]
    return [entry["name"], f"{_number(entry['figure'])} {entry['unit']}", entry.get("target", ""), met]


def _timing_row(entry: dict) -> list[str]:
    times = [_number(entry.get(f"{key}_ms")) for key in ("p50", "p99", "blocking_p50", "blocking_p99", "next_step_p50")]
    hits = f"{entry['spare_hit_rate']:.0%}" if "spare_hit_rate" in entry else ""
    return [entry["name"], *times, hits, str(entry["samples"])]


def _tables(results: list[dict]) -> list[list[list[str]]]:
    targets = [_target_row(entry) for result in results for entry in result["targets"]]
    timings = [_timing_row(entry) for result in results for entry in result["timings"]]
    return [[columns, *rows] for columns, rows in ((_TARGET_COLUMNS, targets), (_TIMING_COLUMNS, timings)) if rows]


def as_text(result: dict) -> str:
    lines = []
    for table in _tables([result]):
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines += ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table]
    return "\n".join(lines)


def _as_markdown(table: list[list[str]]) -> str:
    head, *rows = table
    return "\n".join(f"| {' | '.join(row)} |" for row in [head, ["---"] * len(head), *rows])


def draw_plots(results: dict, directory: Path) -> list[dict]:
    plots = [plot for name in NAMES if name in results for plot in results[name]["plots"]]
    for plot in plots:
        from matplotlib.figure import Figure
        from matplotlib.ticker import FormatStrFormatter

        figure = Figure(figsize=(6.4, 3.6), layout="constrained")
        axes = figure.subplots()
        for label, values in plot["lines"].items():
            style = {"color": "gray", "linestyle": "--"} if label.startswith("bare") else {}
            axes.plot(plot["xs"], values, marker="o", markersize=4, label=label, **style)
        if plot["log"]:
            axes.loglog()
            axes.set_xticks(plot["xs"], map(str, plot["xs"]))
            axes.set_xticks([], minor=True)
            axes.yaxis.set_major_formatter(FormatStrFormatter("%g"))
        else:
            axes.set_ylim(bottom=0)
        axes.set(xlabel=plot["x_label"], ylabel="median (ms)")
        axes.grid(alpha=0.3)
        axes.legend()
        figure.savefig(directory / f"{plot['name']}.png", dpi=110)
    return plots


def publish(results: dict, page: Path) -> None:
    """Rewrites the page between its markers. The JSON and the plots go in a directory of the same name."""
    head, _, rest = page.read_text().partition(BEGIN)
    _, found, tail = rest.partition(END)
    if not found:
        raise SystemExit(f"{page} lacks the markers {BEGIN} and {END}")
    directory = page.with_suffix("")
    directory.mkdir(exist_ok=True)
    (directory / "results.json").write_text(json.dumps(results, indent=1) + "\n")

    ordered = [results[name] for name in NAMES if name in results]
    (usual, _), *others = Counter(result["machine"] for result in ordered).most_common()
    parts = [f"Measured on: {usual}."]
    for machine, _ in others:
        names = ", ".join(f"`{name}`" for name, result in results.items() if result["machine"] == machine)
        parts.append(f"For {names}: {machine}.")
    if missing := [f"`{name}`" for name in NAMES if name not in results]:
        parts.append(f"Scenarios with no result: {', '.join(missing)}.")
    parts += map(_as_markdown, _tables(ordered))
    for plot in draw_plots(results, directory):
        parts.append(f"![Median time against {plot['x_label']}]({directory.name}/{plot['name']}.png)")
    parts.append(f"The same as data: [results.json]({directory.name}/results.json).")
    page.write_text("\n\n".join([head + BEGIN, *parts, END + tail]))
