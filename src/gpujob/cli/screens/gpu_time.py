"""Where a job's GPU time went, as a bar with its legend."""

from collections.abc import Iterator
from itertools import accumulate

from rich.text import Text

from gpujob.cli.screens.layout import columns, plain, wrap
from gpujob.sdk.insight import GpuTime

_GLYPHS = {
    "startup": ("░", "cyan"),
    "useful": ("█", "green"),
    "repeated": ("▒", "red"),
    "recovery": ("✗", "red"),
    "hangs": ("●", "red"),
    "spare": ("○", "yellow"),
    "held": ("◆", "yellow"),
    "unknown": ("·", "dim"),
}


def account(time: GpuTime, width: int) -> Iterator[Text]:
    """The bar, its legend and any advice. There are no lines if no part of the time is known."""
    if time.total == time.unknown:
        return
    yield bar(time, width)
    rows = [
        [Text(*_GLYPHS[part.key]), plain(f"{part.seconds / time.total:.0%}"), plain(part.name)]
        for part in time.parts
    ]
    yield from columns(rows, right=[1])
    if time.advice:
        yield from wrap(time.advice, width, "yellow")


def bar(time: GpuTime, cells: int) -> Text:
    parts, drawn = time.parts, Text()
    for part, so_far in zip(parts, accumulate(part.seconds for part in parts), strict=True):
        glyph, style = _GLYPHS[part.key]
        drawn.append(glyph * (round(cells * so_far / time.total) - len(drawn)), style)
    return drawn
