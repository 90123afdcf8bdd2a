"""Tables in a log, whose names and numbers stand on different lines or in different cells."""

import re

from gpujob.api.progress.fields import LineField, named
from gpujob.api.progress.metric_names import is_well_known

_MOST_ROWS = 256
_ROW = re.compile(r"\s*[|│] *([^\W\d][^|│]*?) *[|│] *([^|│\s]*) *[|│]\s*")
_BETWEEN_CELLS = re.compile(r"\s*[|│\t]\s*|\s{2,}")
_HEADING = re.compile(r"[^\W\d][^:=,]*|#")


class Tables:
    """Remembers the table that a log is in the middle of."""

    def __init__(self) -> None:
        self._headings: list[str] = []
        self._rows: tuple[LineField, ...] = ()
        self._group = ""

    def take_row(self, text: str) -> bool:
        """Keep a row like `| loss | 0.5 |`, and say whether the line was one.

        Its step may come in a later row, so the rows are read together.
        """
        if not (row := _ROW.fullmatch(text)):
            return False
        if not row[2]:
            self._group = row[1] if row[1].endswith("/") else ""
        elif len(self._rows) < _MOST_ROWS:
            self._rows += (named(self._group + row[1], row[2]),)
        return True

    def end_rows(self) -> tuple[LineField, ...]:
        rows, self._rows, self._group = self._rows, (), ""
        return rows

    def cells(self, text: str) -> list[LineField] | None:
        """The line's numbers under the last line of headings, or None if it is not such a row."""
        if "  " not in text and "\t" not in text and "|" not in text:
            return None
        cells = _BETWEEN_CELLS.split(text.strip(" \t|│:"))
        if len(cells) == len(self._headings):
            found = [*map(named, self._headings, cells)]
            if 2 * sum(field.value is not None for field in found) >= len(found):
                return found
        is_heading = len(cells) > 2 and all(map(_HEADING.fullmatch, cells))
        if is_heading and not re.search(r"\s[-+]?\.?\d", text) and any(map(is_well_known, cells)):
            self._headings = cells
        return None
