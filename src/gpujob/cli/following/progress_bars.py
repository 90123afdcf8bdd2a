"""The rows at the foot of a terminal in which pods' progress bars are redrawn."""

import os
import shutil
from itertools import islice
from typing import TextIO

from gpujob import Source

_ERASE_BELOW = "\x1b[J"
_NO_WRAP, _WRAP = "\x1b[?7l", "\x1b[?7h"  # So that a bar takes one row, however wide it is.


def can_redraw(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


class ProgressBars:
    """One row for each source, on at most half of the screen."""

    def __init__(self) -> None:
        self.changed = False
        self._rows: dict[Source, str] = {}
        self._height = 0  # Of what is on the screen.

    def set(self, source: Source, row: str) -> None:
        self._rows[source] = row
        self.changed = True

    def remove(self, source: Source) -> None:
        self.changed |= self._rows.pop(source, None) is not None

    def take_all(self) -> str:
        rows, self._rows = self._rows, {}
        return "".join(rows.values())

    def below(self, text: str) -> str:
        """What to write so that the text appears, with the bars under it."""
        erase = f"\r\x1b[{self._height}A{_ERASE_BELOW}" if self._height else ""
        rows = self._visible() if self._rows else []
        self._height, self.changed = len(rows), False
        return erase + text + (_NO_WRAP + "".join(rows) + _WRAP if rows else "")

    def _visible(self) -> list[str]:
        room = max(2, shutil.get_terminal_size().lines // 2)
        if len(self._rows) <= room:
            return list(self._rows.values())
        return [*islice(self._rows.values(), room - 1), f"and {len(self._rows) - room + 1} more\n"]
