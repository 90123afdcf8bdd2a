"""The screen of `stacks`: each distinct stack, under the ranks that share it."""

from collections.abc import Iterator

from rich.text import Text

from gpujob import Stacks
from gpujob.cli.screens.layout import Width, plain, wrap
from gpujob.sdk.insight import summarize_stacks


def stacks_screen(stacks: Stacks, width: Width) -> Iterator[Text]:
    headings, notes = summarize_stacks(stacks)
    for position, group in enumerate(stacks.groups):
        if position:
            yield Text()
        style = "bold yellow" if group.is_odd else "bold"
        yield from wrap(headings[position], width, style)
        # Never wrapped, so that an editor can follow each path.
        yield from (plain(f"  {f}", "" if f == group.at else "dim") for f in group.frames)
    for note in notes:
        yield Text()
        yield from wrap(note, width, "yellow")
