"""Results as a Markdown table and a chart. They map a row to each contender's samples.

`python -m benchmarks.report SAMPLES CHART` draws the chart of an earlier run.
"""

import argparse
import json
from pathlib import Path
from statistics import median

from benchmarks.measures import LAUNCHERS

_PALETTE = ("#1f6feb", "#c9ccd1", "#8b949e", "#3fb950", "#a2dfac", "#d1f0d6")
_COLOURS = {contender.name: colour for contender, colour in zip(LAUNCHERS, _PALETTE, strict=True)}
_COLOURS["JobSet"] = _PALETTE[2]
_CHARTED = ("Launch", "First pod, a job of 1, median", "Restart", "Replace", "Crash", "Writes")


def _number(value):
    return f"{value:,.0f}" if value >= 100 or value == int(value) else f"{value:.3g}"


def _cell(samples):
    if not samples:
        return ""
    spread = f" ({_number(min(samples))}-{_number(max(samples))})" * (min(samples) != max(samples))
    return _number(median(samples)) + spread


def markdown(headings, rows):
    return "".join(f"| {' | '.join(row)} |\n" for row in [headings, ["---"] * len(headings), *rows])


def table(results):
    """Each cell is the median, then the least and the greatest sample."""
    names = list({name: None for by_name in results.values() for name in by_name})
    rows = [[row, *(_cell(by_name.get(n)) for n in names)] for row, by_name in results.items()]
    return markdown(["Measure", *names], rows)


def draw(results, path):
    from matplotlib.figure import Figure

    rows = [row for row in results if row.startswith(_CHARTED) and len(results[row]) > 1]
    if not rows:
        return
    heights = [len(results[row]) for row in rows]
    figure = Figure(figsize=(8, 0.27 * sum(heights) + 0.5 * len(rows)), layout="constrained")
    panels = figure.subplots(len(rows), squeeze=False, height_ratios=heights)[:, 0]
    for axes, row in zip(panels, rows, strict=True):
        values = {name: median(samples) for name, samples in results[row].items()}
        # A bar that would dwarf the others runs off the edge, and its label says how far.
        edge = min(max(values.values()), 4 * sorted(values.values())[-2 if len(values) > 2 else -1])
        lengths = [min(value, edge) for value in values.values()]
        bars = axes.barh(list(values), lengths, color=[_COLOURS[name] for name in values])
        labels = [_number(value) + " (off the scale)" * (value > edge) for value in values.values()]
        axes.bar_label(bars, labels, padding=4)
        axes.set_title(row, loc="left", fontsize=10, fontweight="bold")
        axes.set(xticks=[], xlim=(0, edge * 1.3))
        axes.invert_yaxis()
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("samples", type=Path)
    parser.add_argument("chart", type=Path)
    options = parser.parse_args()
    draw(json.loads(options.samples.read_text()), options.chart)
