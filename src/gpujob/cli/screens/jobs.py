"""The table of jobs, for `list` and `top`."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import accumulate

from rich.text import Text

from gpujob import Phase
from gpujob.cli.screens.layout import (
    GAP,
    Width,
    beside,
    columns,
    cut,
    heading,
    phase_text,
    plain,
    wrap,
)
from gpujob.sdk.insight import Summary, duration

_ROOM_FOR_A_MESSAGE = 24
_INDENT = 2
_SHORT_HASH = 7
_DELETED = "deleted"
_TITLES = ("NAMESPACE", "NAME", "GPUS", "PHASE", "PODS", "RESTARTS", "AGE")
_IF_THERE_IS_ROOM = ("USER", "RAN", "ENDED", "COMMIT", "SNAPSHOT")


def job_table(
    jobs: Sequence[Summary],
    now: datetime,
    width: Width,
    *,
    namespaces: bool,
    tall: bool = True,
    history: bool = False,
    widths: list[int] | None = None,
) -> Iterator[Text]:
    """A row for each job. With `tall`, a long message may take further lines.

    Given the `widths` that an earlier call has filled, it continues that call's table.
    """
    first, is_continued = 0 if namespaces else 1, bool(widths)
    titles = heading(*_TITLES, *_IF_THERE_IS_ROOM)
    if history:  # Deleted jobs come in a later part, which must not widen the column.
        titles[_TITLES.index("PODS")].align("left", len(_DELETED))
    rows = [titles[first:], *(_cells(job, now)[first:] for job in jobs)]
    shown = len(widths or ()) or _fitting(rows, width, 0 if tall else _ROOM_FOR_A_MESSAGE)
    header, *lines = columns([row[:shown] for row in rows], widths=widths)
    used = header.cell_len
    room = None if width is None else width - used
    below = tall and room is not None and room < _ROOM_FOR_A_MESSAGE
    if not is_continued:
        yield header if below else cut(Text.assemble(header, plain("MESSAGE", "bold")), width)
    for job, line in zip(jobs, lines, strict=True):
        style = "" if job.phase and job.phase.keeps_pods else "dim"
        advice = job.held.advice(now) if job.held else ""
        if not tall or (advice and width is None):  # In a pipe, each job keeps to one line.
            message = "; ".join(filter(None, [job.message, advice]))
            yield cut(Text.assemble(line, plain(message, style)), width)
        elif not job.message:
            yield line
        elif below and width:
            yield line
            yield from beside(Text(), wrap(job.message, width - _INDENT, "dim", most=2), _INDENT)
        else:
            yield from beside(line, wrap(job.message, room, style, most=3), used)
        if tall and advice and width:  # Left to the terminal to wrap, so that it can be copied.
            yield plain(" " * _INDENT + advice, "yellow")


def _fitting(rows: Sequence[Sequence[Text]], width: Width, spare: int) -> int:
    """How many of the columns to show. Those after USER must leave `spare` cells free."""
    if width is None:
        return len(rows[0])
    sizes = (max(cell.cell_len for cell in column) + GAP for column in zip(*rows, strict=True))
    ends, always = list(accumulate(sizes)), len(rows[0]) - len(_IF_THERE_IS_ROOM)
    return max(always + (ends[always] <= width), sum(end + spare <= width for end in ends))


def _cells(job: Summary, now: datetime) -> list[Text]:
    pods = job.succeeded if job.phase is Phase.SUCCEEDED else job.running
    return [
        plain(job.namespace),
        plain(job.name),
        plain(job.gpus),
        phase_text(job.phase, job.suspended),
        plain(_DELETED, "dim") if job.deleted else plain(f"{pods}/{job.replicas}"),
        plain(job.restarts, "yellow" if job.restarts else ""),
        plain(duration(now - (job.created or now))),
        plain(job.user or "-"),
        plain(job.time_run(now) or "-"),
        plain(duration(now - job.ended) if job.ended else "-"),
        plain(job.commit[:_SHORT_HASH] + "*" * job.dirty or "-"),
        plain(job.snapshot[:_SHORT_HASH] or "-"),
    ]
