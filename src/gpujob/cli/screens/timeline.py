"""Attempts as bars on one axis of time."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from rich.text import Text

from gpujob.cli.screens.layout import GAP, columns, cut, plain
from gpujob.sdk.insight import Outcome, Span, duration

_QUEUED = ("░", "dim")
_HELD = ("◆", "yellow")
_RAN = {Outcome.OPEN: ("█", "cyan"), Outcome.SUCCEEDED: ("█", "green"), Outcome.LOST: ("▒", "red")}
_LONGEST_REASON = 20
_SHORTEST_BAR = 10


def timeline(spans: Sequence[Span], width: int) -> Iterator[Text]:
    if not spans:
        return
    titles = [plain(title, "dim") for title in ("QUEUED", "RAN", "ENDED BY")]
    rows = [titles, *map(_notes, spans)]
    if len({span.snapshot for span in spans} - {""}) > 1:
        for row, word in zip(rows, ["SNAPSHOT", *(s.snapshot[:7] for s in spans)], strict=True):
            row.insert(2, plain(word or "-", "dim" if row is titles else ""))
    notes = columns(rows)
    numbers = columns([[plain("#", "dim")], *([plain(span.attempt)] for span in spans)], right=[0])
    cells = max(width - numbers[0].cell_len - notes[0].cell_len, _SHORTEST_BAR)
    start, end = spans[0].start, spans[-1].end
    axis = plain(f"{duration(end - start)} in all".ljust(cells), "dim")
    bars = [axis, *(_bar(span, start, end, cells) for span in spans)]
    for number, bar, note in zip(numbers, bars, notes, strict=True):
        yield Text.assemble(number, bar, " " * GAP, note)
    running, lost = _RAN[Outcome.OPEN], _RAN[Outcome.LOST]
    margin = " " * numbers[0].cell_len
    held = ("  ", _HELD, " held") if any(span.held for span in spans) else ()
    yield Text.assemble(margin, _QUEUED, " queued  ", running, " running  ", lost, " failed", *held)


def _notes(span: Span) -> list[Text]:
    reason = "success" if span.outcome is Outcome.SUCCEEDED else span.reason
    ended = span.held or span.end
    return [
        plain(duration((span.running or ended) - span.start)),
        plain(duration(ended - span.running) if span.running else "-"),
        cut(plain(reason, _RAN[span.outcome][1]), _LONGEST_REASON),
    ]


def _bar(span: Span, start: datetime, end: datetime, cells: int) -> Text:
    """One attempt's bar on the common axis. However short it ran, it gets a cell."""

    def cell(time: datetime) -> int:
        share = (time - start) / (end - start) if end > start else 0
        return max(0, min(round(share * cells), cells))

    last = max(cell(span.end), 1)
    held = min(max(cell(span.held), 1), last) if span.held else last
    running = min(cell(span.running), held - 1) if span.running else held
    first = min(cell(span.start), running, last - 1)
    glyph, style = _RAN[span.outcome]
    return Text.assemble(
        " " * first,
        (_QUEUED[0] * (running - first), _QUEUED[1]),
        (glyph * (held - running), style),
        (_HELD[0] * (last - held), _HELD[1]),
        " " * (cells - last),
    )
