"""The screen of `stacks`: each distinct stack, under the ranks that share it."""

from collections.abc import Iterator

from rich.text import Text

from gpujob import StackGroup, Stacks
from gpujob.cli.screens.layout import Width, plain, wrap
from gpujob.sdk import format_indexes
from gpujob.sdk.insight import some


def stacks_screen(stacks: Stacks, width: Width) -> Iterator[Text]:
    others_wait = any(group.in_collective for group in stacks.groups)
    for position, group in enumerate(stacks.groups):
        if position:
            yield Text()
        style = "bold yellow" if group.is_odd else "bold"
        yield from wrap(_heading(group, others_wait=others_wait), width, style)
        # Never wrapped, so that an editor can follow each path.
        yield from (plain(f"  {f}", "" if f == group.at else "dim") for f in group.frames)
    for why in dict.fromkeys(stacks.missing.values()):
        pods = [pod for pod, reason in stacks.missing.items() if reason == why]
        yield Text()
        yield from wrap(f"No stack from {some(pods)}: {why}", width, "yellow")


def _heading(group: StackGroup, *, others_wait: bool) -> str:
    ranks = set(group.ranks)
    who = f"{'Ranks' if len(ranks) > 1 else 'Rank'} {format_indexes(ranks)}"
    notes = {
        "the odd one out": group.is_odd,
        "no answer": not group.frames,
        "in a collective": group.in_collective,
        "not in a collective": others_wait and bool(group.frames) and not group.in_collective,
    }
    said = ", ".join(note for note, holds in notes.items() if holds)
    return f"{who} ({some(list(dict.fromkeys(group.pods)), 2)}){said and ': '}{said}"
