"""What is wrong with a file, and where."""

from gpujob.api.model import Mistake, shortened

_LONGEST_REMARK = 1000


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
