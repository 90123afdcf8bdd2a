"""One job's curves, or several jobs side by side."""

import csv
import math
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import TextIO

from rich.text import Text

from gpujob.cli.screens.layout import Width, columns, cut, heading, phase_text, plain
from gpujob.cli.screens.usage import inert
from gpujob.sdk.insight import Point, Progress, duration

_BLOCKS = " ▁▂▃▄▅▆▇█"
_CHART_ROWS = 6
_CHART_COLUMNS = 60
_SPARK_COLUMNS = 20
_MOST_IN_A_TABLE = 3


def progress_screen(jobs: Sequence[Progress], width: Width) -> Iterator[Text]:
    lines = _one(jobs[0], width) if len(jobs) == 1 else _table(jobs)
    return (cut(line, width) for line in lines)


def write_csv(jobs: Sequence[Progress], stream: TextIO) -> None:
    parameters = _parameter_names(jobs)
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(["job", *map(inert, parameters), "metric", "time", "step", "epoch", "value"])
    for job in jobs:
        values = [job.parameters.get(name, "") for name in parameters]
        identity = [job.name, *(v if _is_number(v) else inert(v) for v in values)]
        for metric, points in job.metrics.items():
            writer.writerows(
                [*identity, inert(metric), p.time.isoformat(), p.step, p.epoch, p.value]
                for p in points
            )


def _one(job: Progress, width: Width) -> Iterator[Text]:
    yield Text.assemble(plain(job.name, "bold"), "  ", phase_text(job.phase, job.suspended))
    left = _left(job) and f"{_left(job)} left{' in the epoch' * job.counts_one_epoch}"
    epoch = "" if job.epoch is None else f"epoch {job.epoch:g}"
    step = _step(job) and f"step {_step(job)}"
    if line := job.note or "  ".join(filter(None, [epoch, step, left])):
        yield plain(line)
    if not job.metrics:
        return
    (first, points), *others = job.metrics.items()
    yield from (Text(), plain(f"{first}  {_number(points[-1].value)}", "bold"))
    yield from _chart(points, min(_CHART_COLUMNS, (width or 80) - 12))
    if others:
        yield Text()
        yield from columns(
            [[plain(name), plain(_number(p[-1].value)), _spark(p)] for name, p in others], right=[1]
        )


def _table(jobs: Sequence[Progress]) -> list[Text]:
    parameters = _parameter_names(jobs)
    metrics = list(dict.fromkeys(name for job in jobs for name in job.metrics))[:_MOST_IN_A_TABLE]
    titles = ["NAME", *parameters, "PHASE", "STEP", "LEFT", *metrics]
    rows = [heading(*titles, metrics[0] + " curve" if metrics else "")]
    for job in sorted(jobs, key=lambda job: (job.namespace, len(job.name), job.name)):
        curves = [job.metrics.get(name, ()) for name in metrics]
        rows.append(
            [
                plain(job.name),
                *(plain(job.parameters.get(name, "-")) for name in parameters),
                phase_text(job.phase, job.suspended),
                plain(_step(job) or "-"),
                plain(_left(job) or "-"),
                *(plain(_number(points[-1].value) if points else "-") for points in curves),
                _spark(curves[0] if curves else ()),
            ]
        )
    return columns(rows, right=range(len(parameters) + 2, len(titles)))


def _chart(points: Sequence[Point], width: int) -> Iterator[Text]:
    values = _sampled(points, max(width, 2))
    if len(finite := [value for value in values if math.isfinite(value)]) < 2:
        return
    heights = _heights(values, _CHART_ROWS * 8)
    labels = {_CHART_ROWS - 1: _number(max(finite)), 0: _number(min(finite))}
    margin = max(map(len, labels.values()))
    for row in reversed(range(_CHART_ROWS)):
        blocks = "".join(_BLOCKS[min(8, max(0, height - 8 * row))] for height in heights)
        yield Text.assemble(f"{labels.get(row, ''):>{margin}} │", (blocks, "cyan"))


def _spark(points: Sequence[Point]) -> Text:
    heights = _heights(_sampled(points, _SPARK_COLUMNS), 8) if len(points) > 1 else []
    return Text("".join(_BLOCKS[height] for height in heights), "cyan")


def _sampled(points: Sequence[Point], most: int) -> list[float]:
    """At most `most` evenly spaced values, with the first and the last. None is averaged."""
    if len(points) <= most:
        return [point.value for point in points]
    return [points[n * (len(points) - 1) // (most - 1)].value for n in range(most)]


def _heights(values: Sequence[float], top: int) -> list[int]:
    """Scale values to between 1 and `top`. One that is not finite gets 0, and leaves a gap."""
    finite = [value for value in values if math.isfinite(value)]
    low, high = min(finite, default=0) / 2, max(finite, default=0) / 2  # Halved, not to overflow.
    return [
        1 + round((top - 1) * ((v / 2 - low) / (high - low or 1))) if math.isfinite(v) else 0
        for v in values
    ]


def _step(job: Progress) -> str:
    if job.step is None:
        return ""
    return f"{job.step:,}/{job.total:,}" if job.total else f"{job.step:,}"


def _left(job: Progress) -> str:
    return "" if job.seconds_left is None else duration(timedelta(seconds=job.seconds_left))


def _number(value: float) -> str:
    return f"{value:.4g}"


def _is_number(text: str) -> bool:
    return text.removeprefix("-").replace(".", "", 1).isdecimal()


def _parameter_names(jobs: Sequence[Progress]) -> list[str]:
    return list(dict.fromkeys(name for job in jobs for name in job.parameters))
