"""GPU-hours as a table, as records and as CSV."""

import csv
from collections.abc import Iterator
from typing import Any, TextIO

from rich.text import Text

from gpujob.cli.screens.gpu_time import bar, losses
from gpujob.cli.screens.layout import Width, columns, heading, plain, wrap
from gpujob.sdk import printable
from gpujob.sdk.insight import GpuTime, Usage

_HOUR = 3600
_LONGEST_BAR = 24
_SHORTEST_BAR = 6
_PARTS = ("useful", "lost", "spare", "startup", "repeated", "recovery", "hangs", "unknown")
_NUMBERS = ("jobs", "gpuHours", *(f"{part}GpuHours" for part in _PARTS))
_UNKNOWN = (
    "Time is unknown where a log shows no steps, and until an attempt ends. "
    "`gpujob describe` splits a running one."
)
_FORMULA_STARTS = ("=", "+", "-", "@")


def hours(seconds: int) -> str:
    """Seconds as hours, with enough decimals that a trial of a few seconds is not zero."""
    return f"{seconds / _HOUR:,.{1 if seconds >= _HOUR or not seconds else 4}f}"


def usage_table(usage: Usage, width: Width, *, namespaces: bool) -> Iterator[Text]:
    by_job = len(usage.by) > 1
    first = 1 if by_job and not namespaces else 0
    keys = usage.by[first:]
    largest = max(row.gpu_time.total for row in usage.rows)
    decimals = 1 if largest >= 10 * _HOUR else 4 if largest < _HOUR / 10 else 2
    others = [part for part in ("startup", "spare", "unknown") if getattr(usage.total, part)]

    def cells(key: tuple[str, ...], jobs: int, time: GpuTime) -> list[Text]:
        spent = (f"{s / _HOUR:,.{decimals}f}" for s in (time.total, time.useful, time.lost))
        share = f"{time.lost / time.total:.0%}" if time.total > time.unknown else "-"
        more = (f"{getattr(time, part) / _HOUR:,.{decimals}f}" for part in others)
        return [plain(cell) for cell in (*key, *([] if by_job else [jobs]), *spent, share, *more)]

    names = (key.removeprefix("label:").upper() for key in keys)
    titles = [*names, *([] if by_job else ["JOBS"]), "GPU-HOURS", "USEFUL", "LOST", "LOST%"]
    titles += map(str.upper, others)
    rows = [
        heading(*titles),
        *(
            cells(tuple(value or "<none>" for value in row.key[first:]), row.jobs, row.gpu_time)
            for row in usage.rows
        ),
        cells(("TOTAL", "")[: len(keys)], sum(row.jobs for row in usage.rows), usage.total),
    ]
    header, *lines, total = columns(rows, right=range(len(keys), len(titles)))
    room = min((width or 0) - header.cell_len, _LONGEST_BAR)
    yield header
    for line, row in zip(lines, usage.rows, strict=True):
        if room >= _SHORTEST_BAR and largest:
            line.append(bar(row.gpu_time, round(room * row.gpu_time.total / largest)))
        yield line
    if len(lines) > 1:
        total.stylize("bold")
        yield total
    if usage.total.lost:
        parts = (f"{name} {hours(seconds)}" for name, seconds in losses(usage.total))
        yield from (Text(), *wrap(f"Of the lost hours: {', '.join(parts)}.", width, "dim"))
    if usage.total.unknown:
        yield from (Text(), *wrap(_UNKNOWN, width, "dim"))


def usage_records(usage: Usage) -> list[dict[str, Any]]:

    return [
        dict(zip(_field_names(usage), (*row.key, row.jobs, *_in_hours(row.gpu_time)), strict=True))
        for row in usage.rows
    ]


def write_csv(usage: Usage, stream: TextIO) -> None:
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(map(inert, _field_names(usage)))
    for row in usage.rows:
        spent = (f"{value:.4f}" for value in _in_hours(row.gpu_time))
        writer.writerow([*map(inert, row.key), row.jobs, *spent])


def _field_names(usage: Usage) -> tuple[str, ...]:
    return *usage.by, *_NUMBERS


def _in_hours(time: GpuTime) -> list[float]:
    parts = (getattr(time, part) for part in _PARTS)
    return [round(seconds / _HOUR, 4) for seconds in (time.total, *parts)]


def inert(cell: str) -> str:
    """Text for a CSV cell, with an apostrophe first if a spreadsheet would run it."""
    cell = " ".join(printable(cell).split())
    return f"'{cell}" if cell.startswith(_FORMULA_STARTS) else cell
