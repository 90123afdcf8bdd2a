"""One job in full: what it is, its attempts, its ranks and its failures."""

from collections.abc import Iterator, Sequence

from rich.text import Text

from gpujob.cli.screens.gpu_time import account
from gpujob.cli.screens.grid import rank_grid
from gpujob.cli.screens.layout import GAP, Width, beside, cut, less, phase_text, plain, wrap
from gpujob.cli.screens.timeline import timeline
from gpujob.sdk import failure_lines
from gpujob.sdk.insight import Description, duration

_MARGIN = len("Namespace") + GAP
_WIDTH_IN_A_PIPE = 80  # Of the drawings, which must have one.
_WIDEST = 120


def describe_screen(descriptions: Sequence[Description], width: Width) -> Iterator[Text]:
    for position, description in enumerate(descriptions):
        if position:
            yield from (Text(), Text())
        yield from _job(description, width)


def _job(description: Description, width: Width) -> Iterator[Text]:
    stored = description.job
    status = stored.status
    yield Text.assemble(
        plain(stored.name, "bold"),
        "  ",
        phase_text(status.phase if status else None, stored.suspended),
    )
    for fact in description.facts:
        lines = wrap(fact.text, less(width, _MARGIN), most=4)
        yield from beside(plain(fact.label, "dim"), lines, _MARGIN)
    canvas = min(width or _WIDTH_IN_A_PIPE, _WIDEST)
    sections = {
        "Attempts": list(timeline(description.attempts, canvas - GAP)),
        "GPU time": list(account(description.gpu_time, canvas - GAP)),
        "Ranks": list(rank_grid(description.ranks, canvas - GAP)),
        "Failures": list(_failures(description, less(width, GAP))),
    }
    for title, lines in sections.items():
        if lines:
            yield from (Text(), Text(title, "bold"))
            yield from beside(Text(), lines, GAP)


def _failures(description: Description, width: Width) -> Iterator[Text]:
    status = description.job.status
    failures = status.failures if status else ()
    ages = [f"{duration(description.time - failure.time)} ago" for failure in failures]
    indent = max(map(len, ages), default=0) + GAP
    room = less(width, indent)
    for when, failure in zip(ages, failures, strict=True):
        first, *rest = failure_lines(failure)
        lines = wrap(first, room)
        lines += [cut(plain(line, "red"), room) for line in rest]
        yield from beside(plain(when, "dim"), lines, indent)
