"""What is wrong with a file, and where."""

import re

from gpujob.api.model import Mistake, shortened

_LONGEST_REMARK = 1000


# Likely causes of a syntax error, by what the text near it holds. Text copied from a page or a
# chat has these, whatever its format.
OF_PASTING = {
    r"\xa0": "replace the no-break space with a plain one",
    r"^```": "remove the Markdown fence",
}


class FileError(ValueError):
    """The mistakes of every file, one to a line."""


class Unreadable(Exception):
    """A mistake past which nothing in the file can be trusted."""

    def __init__(self, line: int | None, message: str) -> None:
        super().__init__(message)
        self.line = line


def with_location(file: str, line: int | None, remark: Mistake | str) -> str:
    """Write a remark as `FILE:LINE: REMARK`, on one line of printable text."""
    remark = shortened(str(remark), _LONGEST_REMARK)
    text = f"{file}:{line}: {remark}" if line else f"{file}: {remark}"
    # A key may hold a line break or a terminal's escape code.
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def with_cause(message: str, nearby: str, signs: dict[str, str] = OF_PASTING) -> str:
    """Add to an error's message the advice for the first of `signs` that `nearby` matches."""
    causes = [cause for sign, cause in signs.items() if re.search(sign, nearby, re.MULTILINE)]
    return "; ".join([message, *causes[:1]])
