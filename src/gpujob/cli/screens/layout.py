"""Lines, columns and wrapping. All text enters through `plain`, and so is never markup or code.

A width of None stands for a pipe, in which nothing is wrapped or cut.
"""

import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest

from rich.cells import cell_len, chop_cells
from rich.console import Console
from rich.text import Text

from gpujob.api.resource import phase_name
from gpujob.api.status import Phase
from gpujob.cli.terminal import PHASE_COLOURS, has_colour
from gpujob.sdk.text import printable

Width = int | None

GAP = 2
_NARROWEST = 20
_ASCII = str.maketrans("█▒░●○◐✓✗·…│▁▂▃▄▅▆▇", "#%.*o~+X.~|__--==#")


def terminal() -> Console:
    return Console(
        force_terminal=sys.stdout.isatty(),
        color_system="auto" if has_colour(sys.stdout) else None,
        markup=False,
        emoji=False,
        highlight=False,
    )


def width_of(console: Console) -> Width:
    return console.width if console.is_terminal else None


def show(console: Console, lines: Iterable[Text]) -> None:
    console.print(page(console, lines), soft_wrap=True)


def page(console: Console, lines: Iterable[Text]) -> Text:
    """The lines as one text that the console's encoding can carry."""
    trimmed = list(lines)
    for line in trimmed:
        line.rstrip()
    text = Text("\n", no_wrap=True).join(trimmed)
    if not console.encoding.startswith("utf"):
        text.plain = text.plain.translate(_ASCII).encode("ascii", "replace").decode()
    return text


def plain(text: object, style: str = "") -> Text:
    """Any text, as part of one line."""
    return Text(printable(str(text)).replace("\n", " ").expandtabs(4), style)


def phase_text(phase: Phase | None, suspended: bool = False) -> Text:
    if not phase:
        return plain("<none>", "dim")
    return plain(phase_name(phase, suspended), PHASE_COLOURS.get(phase, "yellow"))


def cut(text: Text, width: Width) -> Text:
    if width is not None:
        text.truncate(max(width, 1), overflow="ellipsis")
    return text


def wrap(text: str, width: Width, style: str = "", *, most: int = sys.maxsize) -> list[Text]:
    """Breaks only at spaces, unless a word is longer than a line."""
    if width is None:
        return [plain(text, style)]
    width = max(width, _NARROWEST)
    lines: list[str] = []
    for word in plain(text).plain.split():
        if lines and cell_len(lines[-1]) + 1 + cell_len(word) <= width:
            lines[-1] += f" {word}"
        else:
            lines += chop_cells(word, width)
    if len(lines) > most:
        lines[most - 1 :] = [" ".join(lines[most - 1 :])]
    return [cut(Text(line, style), width) for line in lines or [""]]


def less(width: Width, used: int) -> Width:
    return None if width is None else width - used


def beside(label: Text, lines: Iterable[Text], indent: int) -> Iterator[Text]:
    """The lines indented, with the label in the margin of the first."""
    for margin, line in zip_longest([label], lines):
        yield Text.assemble(padded(margin or Text(), indent), line or "")


def padded(text: Text, width: int) -> Text:
    return Text.assemble(text, " " * (width - text.cell_len))


def columns(rows: Sequence[Sequence[Text]], right: Sequence[int] = ()) -> list[Text]:
    """Each row as one line, with a gap after every column. `right` lists the numbers' columns."""
    widths = [max(cell.cell_len for cell in column) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        line = Text()
        for position, (cell, width) in enumerate(zip(row, widths, strict=True)):
            space = width - cell.cell_len
            before = space if position in right else 0
            line.append(" " * before).append_text(cell).append(" " * (space - before + GAP))
        lines.append(line)
    return lines


def heading(*titles: str) -> list[Text]:
    return [plain(title, "bold") for title in titles]
