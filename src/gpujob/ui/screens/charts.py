"""Turns curves into what is drawn: the data of `static/chart.js`, and the small ones of a list."""

import math
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

import msgspec

from gpujob.sdk.insight import Point, Progress

_SPARK_WIDTH, _SPARK_HEIGHT = 100, 20


class Sparks(NamedTuple):
    metric: str
    paths: list[str]
    last: float


def chart(metric: str, jobs: Sequence[Progress | None], *, by_time: bool) -> str:
    """The jobs' curves of one metric as JSON. A job's place in `jobs` decides its line's style."""
    drawn = {style: job for style, job in enumerate(jobs) if job and metric in job.metrics}
    axis = "minutes" if by_time else _axis(metric, list(drawn.values()))
    series = [
        {"name": job.name, "style": style, "attempts": _attempts(job, metric, axis)}
        for style, job in drawn.items()
    ]
    return msgspec.json.encode({"metric": metric, "axis": axis, "series": series}).decode()


def sparks(jobs: Iterable[Progress | None]) -> Sparks | None:
    """The jobs' leading metric, as SVG paths on one scale."""
    if not (known := [job for job in jobs if job and job.metrics]):
        return None
    metric = next(iter(known[0].metrics))
    curves = [[p.value for p in job.metrics[metric]] for job in known if metric in job.metrics]
    # Halved, so that no difference overflows.
    finite = [value / 2 for values in curves for value in values if math.isfinite(value)]
    low, high = min(finite, default=0), max(finite, default=0)

    def path(values: list[float]) -> str:
        step = _SPARK_WIDTH / max(len(values) - 1, 1)
        shares = ((high - value / 2) / (high - low) if high > low else 0.5 for value in values)
        places = [(n * step, share * _SPARK_HEIGHT) for n, share in enumerate(shares)]
        return " ".join(f"{x:.1f},{y:.1f}" for x, y in places if math.isfinite(y))

    return Sparks(metric, [*map(path, curves)], curves[0][-1])


def _axis(metric: str, jobs: Sequence[Progress]) -> str:
    """The best measure of training that all the curves have."""
    lasts = [(job, job.metrics[metric][-1]) for job in jobs]
    if all(last.step is not None and not job.counts_one_epoch for job, last in lasts):
        return "step"
    return "epoch" if all(last.epoch is not None for _, last in lasts) else "minutes"


def _attempts(job: Progress, metric: str, axis: str) -> list[dict[str, object]]:
    points = job.metrics[metric]
    began = min(curve[0].time for curve in job.metrics.values())

    def place(point: Point) -> float:
        if axis == "step":
            return point.step or 0
        if axis == "minutes":
            return round((point.time - began).total_seconds() / 60, 5)
        within = (point.step or 0) / job.total if job.counts_one_epoch and job.total else 0
        return round((point.epoch or 0) + within, 5)

    attempts = ((n, [*its]) for n, its in groupby(points, lambda point: point.attempt))
    return [
        {"attempt": number, "x": [*map(place, its)], "y": [point.value for point in its]}
        for number, its in attempts
    ]
