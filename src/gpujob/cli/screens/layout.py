"""Lines, columns and wrapping. All text enters through `plain`, and so is never markup or code.

A width of None stands for a pipe, in which nothing is wrapped or cut.
"""

import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, zip_longest

from rich.cells import cell_len, chop_cells
from rich.console import Console
from rich.segment import Segment, Segments
from rich.text import Span, Text

from gpujob import Phase
from gpujob.cli.printing.terminal import PHASE_COLOURS, has_colour
from gpujob.sdk import phase_name, printable

Width = int | None

GAP = 2
_NARROWEST = 20
_LINES_AT_ONCE = 200
_ASCII = str.maketrans("█▒░●○◐✓✗·…│▁▂▃▄▅▆▇", "#%.*o~+X.~|__--==#")


def terminal() -> Console:
    return Console(
        force_terminal=sys.stdout.isatty(),
        color_system="auto" if has_colour(sys.stdout) else None,
        markup=False,
        emoji=False,
        highlight=False,
    )


def can_redraw(console: Console) -> bool:
    return console.is_terminal and not console.is_dumb_terminal


def width_of(console: Console) -> Width:
    return console.width if console.is_terminal else None


def show(console: Console, lines: Iterable[Text]) -> None:
    """Print lines unwrapped. They go as segments, which rich prints far faster than texts."""
    lines = iter(lines)
    while some := list(islice(lines, _LINES_AT_ONCE)):
        text = page(console, some)
        segments = text.render(console) if console.color_system else [Segment(text.plain)]
        console.print(Segments([*segments, Segment.line()]), crop=False)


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
    """Break text into at most `most` lines, at spaces unless a word is longer than a line."""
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
    """The width that is left after `used` columns."""
    return None if width is None else width - used


def beside(label: Text, lines: Iterable[Text], indent: int) -> Iterator[Text]:
    """The lines indented, with the label in the margin of the first."""
    for margin, line in zip_longest([label], lines):
        yield Text.assemble(padded(margin or Text(), indent), line or "")


def padded(text: Text, width: int) -> Text:
    return Text.assemble(text, " " * (width - text.cell_len))


def columns(
    rows: Sequence[Sequence[Text]], right: Sequence[int] = (), widths: list[int] | None = None
) -> list[Text]:
    """Each row as one line, with a gap after every column. `right` lists the numbers' columns.

    The parts of one table share `widths`, which grow as they must.
    """
    widths = [] if widths is None else widths
    sizes = [[cell.cell_len for cell in row] for row in rows]
    widths[:] = map(max, zip(*sizes, *([widths] if widths else []), strict=True))
    lines = []
    for row, row_sizes in zip(rows, sizes, strict=True):
        line, spans = "", []
        for position, cell in enumerate(row):
            space = widths[position] - row_sizes[position]
            before = space if position in right else 0
            start = len(line) + before
            line += f"{' ' * before}{cell.plain}{' ' * (space - before + GAP)}"
            if cell.style:
                spans.append(Span(start, start + len(cell), cell.style))
            spans += [span.move(start) for span in cell.spans]
        lines.append(Text(line, spans=spans))
    return lines


def heading(*titles: str) -> list[Text]:
    return [plain(title, "bold") for title in titles]
