"""GPU-hours as a table."""

from collections.abc import Iterator

from rich.text import Text

from gpujob.cli.screens.gpu_time import bar
from gpujob.cli.screens.layout import Width, columns, heading, plain, wrap
from gpujob.sdk.insight import GpuTime, Usage, hours

_HOUR = 3600
_LONGEST_BAR = 24
_SHORTEST_BAR = 6
_UNKNOWN = (
    "Time is unknown where a log shows no steps, and until an attempt ends. "
    "`gpujob describe` splits a running one."
)


def usage_table(usage: Usage, width: Width, *, namespaces: bool) -> Iterator[Text]:
    by_job = len(usage.by) > 1
    first = 1 if by_job and not namespaces else 0
    keys = usage.by[first:]
    largest = max(row.gpu_time.total for row in usage.rows)
    decimals = usage.decimals
    others = [
        part for part in ("startup", "spare", "held", "unknown") if getattr(usage.total, part)
    ]

    def cells(key: tuple[str, ...], jobs: int | str, time: GpuTime) -> list[Text]:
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
        cells(("TOTAL", "")[: len(keys)], usage.jobs or "-", usage.total),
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
        parts = (f"{part.name} {hours(part.seconds)}" for part in usage.total.parts if part.is_lost)
        yield from (Text(), *wrap(f"Of the lost hours: {', '.join(parts)}.", width, "dim"))
    if usage.total.unknown:
        yield from (Text(), *wrap(_UNKNOWN, width, "dim"))
