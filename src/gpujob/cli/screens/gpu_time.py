"""Where a job's GPU time went, as a bar with its legend."""

from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

from rich.text import Text

from gpujob.cli.screens.layout import columns, plain, wrap
from gpujob.sdk.insight import GpuTime

_WORTH_SAVING_MORE = 0.05


class _Part(NamedTuple):
    name: str
    seconds: int
    glyph: str
    style: str


def account(time: GpuTime, width: int) -> Iterator[Text]:
    """Nothing if no part is known."""
    if time.total == time.unknown:
        return
    yield bar(time, width)
    rows = [
        [Text(part.glyph, part.style), plain(f"{part.seconds / time.total:.0%}"), plain(part.name)]
        for part in _parts(time)
    ]
    yield from columns(rows, right=[1])
    if (share := time.repeated / time.total) >= _WORTH_SAVING_MORE:
        advice = f"Saving a checkpoint twice as often would win back about {share / 2:.0%}"
        yield from wrap(f"{advice}, less the time that saving takes.", width, "yellow")


def bar(time: GpuTime, cells: int) -> Text:
    parts = _parts(time)
    ends = [round(cells * so_far / time.total) for so_far in accumulate(p.seconds for p in parts)]
    lengths = (end - start for start, end in zip([0, *ends], ends, strict=False))
    return Text.assemble(*((p.glyph * n, p.style) for p, n in zip(parts, lengths, strict=True)))


def losses(time: GpuTime) -> list[tuple[str, int]]:
    return [(part.name, part.seconds) for part in _parts(time) if part.style == "red"]


def _parts(time: GpuTime) -> list[_Part]:
    parts = [
        _Part("start-up", time.startup, "░", "cyan"),
        _Part("steps that counted", time.useful, "█", "green"),
        _Part("steps done again", time.repeated, "▒", "red"),
        _Part("recovery", time.recovery, "✗", "red"),
        _Part("hangs", time.hangs, "●", "red"),
        _Part("idle spares", time.spare, "○", "yellow"),
        _Part("unknown", time.unknown, "·", "dim"),
    ]
    return [part for part in parts if part.seconds > 0]
