"""One job's curves, or several jobs side by side."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from rich.text import Text

from gpujob.cli.screens.layout import GAP, Width, columns, cut, heading, phase_text, plain, wrap
from gpujob.sdk.insight import Point, Progress

_BLOCKS = " ▁▂▃▄▅▆▇█"
_CHART_ROWS = 6
_CHART_COLUMNS = 60
_SPARK_COLUMNS = 20
_MOST_IN_A_TABLE = 3
_NARROWEST_COLUMN = 8
_REPEATED = "░"


def progress_screen(
    jobs: Sequence[Progress], width: Width, *, is_sorted: bool = False
) -> Iterator[Text]:
    if not is_sorted:
        jobs = sorted(jobs, key=lambda job: (job.namespace, len(job.name), job.name))
    lines = _one(jobs[0], width) if len(jobs) == 1 else _table(jobs, width)
    return (cut(line, width) for line in lines)


def _one(job: Progress, width: Width) -> Iterator[Text]:
    yield Text.assemble(plain(job.name, "bold"), "  ", phase_text(job.phase, job.suspended))
    if line := job.note or "  ".join(job.position):
        yield plain(line)
    if job.not_finite:
        yield from wrap(f"Its {job.not_finite}.", width, "bold red")
    if not job.metrics:
        return
    (first, points), *others = job.metrics.items()
    yield from (Text(), plain(f"{first}  {_number(points[-1].value)}", "bold"))
    yield from _chart(points, min(_CHART_COLUMNS, (width or 80) - 12))
    for note in filter(None, [*(f"{_REPEATED} {words}" for words in job.repeats(first)), job.gaps]):
        yield from wrap(note, width, "dim")
    if others:
        yield Text()
        yield from columns(
            [[plain(name), plain(_number(p[-1].value)), _spark(p)] for name, p in others], right=[1]
        )


class _Column(NamedTuple):
    title: str
    cells: list[Text]
    is_number: bool = False

    @property
    def width(self) -> int:
        return max(cell.cell_len for cell in [plain(self.title), *self.cells]) + GAP


def _table(jobs: Sequence[Progress], width: Width) -> Iterator[Text]:
    def column(title: str, cells: Iterable[str], is_number: bool = False) -> _Column:
        return _Column(title, [plain(cell or "-") for cell in cells], is_number)

    metrics = list(dict.fromkeys(name for job in jobs for name in job.metrics))[:_MOST_IN_A_TABLE]
    parameters = [
        column(name, (job.parameters.get(name, "") for job in jobs))
        for name in _parameter_names(jobs)
    ]
    has_epochs = any(job.counts_one_epoch or (job.epoch_text and not job.step_text) for job in jobs)
    epoch = [column("EPOCH", (job.epoch_text for job in jobs), True)] * has_epochs
    step = column("STEP", (job.step_text for job in jobs), True)
    left = column("LEFT", (job.time_left for job in jobs), True)
    values = [column(name, (_last(job, name) for job in jobs), True) for name in metrics]
    curve = [_Column("CURVE", [_spark(j.metrics.get(name, ())) for j in jobs]) for name in metrics]
    shown = [
        column("NAME", (job.name for job in jobs)),
        *parameters,
        _Column("PHASE", [phase_text(job.phase, job.suspended) for job in jobs]),
        *(*epoch, step, left, *values, *curve[:1]),
    ]
    shown = _fitted(shown, [*curve[:1], *values[2:], left, *values[1:2]], width)
    rows = [heading(*(c.title for c in shown)), *zip(*(c.cells for c in shown), strict=True)]
    yield from columns(rows, right=[place for place, c in enumerate(shown) if c.is_number])
    for job in jobs:
        if job.not_finite and not job.not_finite.recovered:
            yield from wrap(f"{job.name}: {job.not_finite}.", width, "red")


def _fitted(shown: list[_Column], optional: list[_Column], width: Width) -> list[_Column]:
    """Leave out the optional columns in turn, and then shorten the widest, until the rest fit."""

    def excess() -> int:
        return 0 if width is None else sum(column.width for column in shown) - GAP - width

    for dropped in optional:
        if excess() > 0:
            shown = [column for column in shown if column is not dropped]
    most = max(column.width for column in shown) - GAP
    while excess() > 0 and (most := min(most - 1, width or 0)) >= _NARROWEST_COLUMN:
        shown = [_shortened(column, most) for column in shown]
    return shown


def _shortened(column: _Column, most: int) -> _Column:
    """The column with its title and texts cut to `most` characters. Numbers stay whole.

    The middle goes, since names and paths tend to differ at their ends.
    """

    def short(text: str) -> str:
        return text if len(text) <= most else f"{text[: most // 3]}…{text[most // 3 + 1 - most :]}"

    cells = [c if column.is_number else Text(short(c.plain), c.style) for c in column.cells]
    return _Column(short(column.title), cells, column.is_number)


def _chart(points: Sequence[Point], width: int) -> Iterator[Text]:
    sampled = _sampled(points, max(width, 2))
    values = [point.value for point in sampled]
    if len(finite := [value for value in values if math.isfinite(value)]) < 2:
        return
    heights = _heights(values, _CHART_ROWS * 8)
    labels = {_CHART_ROWS - 1: _number(max(finite)), 0: _number(min(finite))}
    margin = max(map(len, labels.values()))
    for row in reversed(range(_CHART_ROWS)):
        blocks = "".join(_BLOCKS[min(8, max(0, height - 8 * row))] for height in heights)
        yield Text.assemble(f"{labels.get(row, ''):>{margin}} │", (blocks, "cyan"))
    if any(point.repeated for point in sampled):
        marks = "".join(_REPEATED if point.repeated else " " for point in sampled)
        yield Text(f"{'':>{margin}}  {marks}", "yellow")


def _spark(points: Sequence[Point]) -> Text:
    values = [point.value for point in _sampled(points, _SPARK_COLUMNS)]
    heights = _heights(values, 8) if len(points) > 1 else []
    return Text("".join(_BLOCKS[height] for height in heights), "cyan")


def _sampled(points: Sequence[Point], most: int) -> Sequence[Point]:
    """At most `most` evenly spaced points, with the first and the last. None is averaged."""
    if len(points) <= most:
        return points
    return [points[n * (len(points) - 1) // (most - 1)] for n in range(most)]


def _heights(values: Sequence[float], top: int) -> list[int]:
    """Scale values to between 1 and `top`. One that is not finite gets 0, and leaves a gap."""
    finite = [value for value in values if math.isfinite(value)]
    low, high = min(finite, default=0) / 2, max(finite, default=0) / 2  # Halved, not to overflow.
    return [
        1 + round((top - 1) * ((v / 2 - low) / (high - low or 1))) if math.isfinite(v) else 0
        for v in values
    ]


def _last(job: Progress, metric: str) -> str:
    return _number(points[-1].value) if (points := job.metrics.get(metric)) else ""


def _number(value: float) -> str:
    return f"{value:.4g}"


def _parameter_names(jobs: Sequence[Progress]) -> list[str]:
    return list(dict.fromkeys(name for job in jobs for name in job.parameters))
