"""Reports as CSV, in which no text can pass for a formula."""

import csv
from collections.abc import Iterator, Sequence
from typing import TextIO

from gpujob.api.printable import printable
from gpujob.sdk.insight.progress.report import Progress
from gpujob.sdk.insight.reports.usage import Usage

_FORMULA_STARTS = ("=", "+", "-", "@")


def write_csv(report: Usage | Sequence[Progress], stream: TextIO) -> None:
    """A row for each sum of GPU-hours, or for each point of the jobs' curves.

    A cell that a spreadsheet would take for a formula starts with an apostrophe.
    """
    rows = _usage_rows(report) if isinstance(report, Usage) else _progress_rows(report)
    csv.writer(stream, lineterminator="\n").writerows(rows)


def _usage_rows(usage: Usage) -> Iterator[list[object]]:
    yield [*map(_inert, usage.columns)]
    for record in usage.records():
        yield [f"{v:.4f}" if isinstance(v, float) else _inert(str(v)) for v in record.values()]


def _progress_rows(jobs: Sequence[Progress]) -> Iterator[list[object]]:
    parameters = list(dict.fromkeys(name for job in jobs for name in job.parameters))
    of_a_point = ["time", "step", "epoch", "value", "attempt", "repeated"]
    yield ["job", *map(_inert, parameters), "metric", *of_a_point]
    for job in jobs:
        values = [job.parameters.get(name, "") for name in parameters]
        identity = [job.name, *(v if _is_number(v) else _inert(v) for v in values)]
        for metric, points in job.metrics.items():
            for p in points:
                numbers = [p.step, p.epoch, p.value, p.attempt, int(p.repeated)]
                yield [*identity, _inert(metric), p.time.isoformat(), *numbers]


def _inert(cell: str) -> str:
    cell = " ".join(printable(cell).split())
    return f"'{cell}" if cell.startswith(_FORMULA_STARTS) else cell


def _is_number(text: str) -> bool:
    return text.removeprefix("-").replace(".", "", 1).isdecimal()
