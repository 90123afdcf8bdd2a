"""The checks of `doctor`."""

from collections.abc import Iterator, Sequence

from rich.text import Text

from gpujob.cli.screens.layout import GAP, Width, beside, less, plain, wrap
from gpujob.cli.screens.why import step_lines
from gpujob.sdk.insight import Check

_MARKS = {"ok": ("✓ ", "green"), "warning": ("! ", "bold yellow"), "failed": ("✗ ", "bold red")}


def doctor_screen(checks: Sequence[Check], width: Width, flags: str = "") -> Iterator[Text]:
    margin = len("✓ ") + max(len(check.name) for check in checks) + GAP
    room = less(width, margin)
    for check in checks:
        lines = wrap(check.summary, room)
        if check.step:
            lines += step_lines(check.step, room, flags)
        yield from beside(
            Text.assemble(_MARKS[check.health], plain(check.name, "bold")), lines, margin
        )
