"""Reads a file in the syntax of `.gitignore`, and finds the line that decides about a path.

It takes only the wildcards from dulwich. `dulwich.ignore` differs from git on a byte order mark, on
a name that ends in a carriage return and on some trailing spaces, and many stars make it hang.
"""

import codecs
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from dulwich import wildmatch

_TRAILING_SPACES = re.compile(rb"(?<![\\ ])((?:\\.)*) +$")
_LONE_RETURN = re.compile(rb"\r[^\r\n\]]")  # `Icon\r` and `Icon[\r]` name a file of macOS.
# What dulwich makes of `**/` and of `*`.
_STARS = (rb"(?:[^/]+/)*", rb"[^/]*")


@dataclass(frozen=True)
class Pattern:
    text: str
    """Without the `!` before it and the `/` after it."""
    ignores: bool
    only_folders: bool
    expression: re.Pattern[bytes]

    def reaches_into(self, folder: bytes) -> bool:
        """Whether it spells out a way through this folder, as `out/a` and `out/**` do for `out`."""
        *way, last = os.fsencode(self.text).removeprefix(b"/").split(b"/")
        way += [last] if last == b"**" else []
        steps = folder.removeprefix(b"/").split(b"/")
        if b"**" in way[1:]:  # From there on it reaches into every folder.
            steps = steps[: way.index(b"**", 1)]
        with suppress(wildmatch.MalformedPattern):
            start = _expression(b"/" + b"/".join(way[: len(steps)]))
            return way[:1] != [b"**"] and bool(start.fullmatch(b"/" + b"/".join(steps)))
        return False


class IgnoreFile:
    """The patterns of one file, which apply from `folder` down. A missing file has none."""

    def __init__(self, folder: str, name: str) -> None:
        self._start = len(folder.rstrip("/"))
        self.patterns = [*filter(None, map(_parse, _lines(Path(folder, name))))]
        # Most paths match no pattern, which one expression finds out much sooner than a loop.
        self._any = re.compile(b"|".join(p.expression.pattern for p in self.patterns), re.DOTALL)

    def deciding(self, path: str, *, is_folder: bool) -> Pattern | None:
        """The last pattern that matches the path itself, whatever its folders match."""
        relative = os.fsencode(path[self._start :])
        for pattern in reversed(self.patterns) if self._any.fullmatch(relative) else ():
            if (is_folder or not pattern.only_folders) and pattern.expression.fullmatch(relative):
                return pattern
        return None

    def asks_for_part_of(self, folder: str) -> bool:
        relative = os.fsencode(folder[self._start :])
        return any(not p.ignores and p.reaches_into(relative) for p in self.patterns)


def _lines(file: Path) -> list[bytes]:
    if not os.path.isfile(file):  # noqa: PTH113 (As git does, it passes over a closed folder.)
        return []
    data = file.read_bytes()
    if b"\0" in data:  # As from PowerShell's `>`. To ignore nothing in silence could send keys.
        raise UnicodeError(f"{file} is not UTF-8 text, which git needs too")
    if _LONE_RETURN.search(data):  # Git takes such lines for one, and so ignores nothing.
        raise UnicodeError(f"{file} has lines that end in CR; git too needs LF or CRLF")
    return data.removeprefix(codecs.BOM_UTF8).split(b"\n")


def _parse(line: bytes) -> Pattern | None:
    """Read one line. A comment, or a line that git skips as empty or malformed, gives None."""
    line = _TRAILING_SPACES.sub(rb"\1", line.removesuffix(b"\r"))
    text = line.removeprefix(b"!").removesuffix(b"/")
    if text and not line.startswith(b"#"):
        with suppress(wildmatch.MalformedPattern):
            ignores, only_folders = not line.startswith(b"!"), line.endswith(b"/")
            return Pattern(os.fsdecode(text), ignores, only_folders, _expression(text))
    return None


def _expression(pattern: bytes) -> re.Pattern[bytes]:
    """Compile a pattern for paths that begin with a slash.

    A pattern with no slash is for the last name alone.
    """
    start = b"" if b"/" in pattern else rb"(?>.*(?=/))"
    translated = wildmatch.translate(b"/" + pattern.removeprefix(b"/"))
    return re.compile(start + _without_backtracking(translated, *_STARS), re.DOTALL)


def _without_backtracking(expression: bytes, star: bytes, *lesser: bytes) -> bytes:
    """Makes each star but the last stop for good at the first place where what follows it fits.

    The next star can take up the rest, so the same paths match. Otherwise `*a*a*a*a*b` takes a
    time that grows exponentially with its stars.
    """
    pieces = expression.split(star)
    first, *rest = (_without_backtracking(p, *lesser) if lesser else p for p in pieces)
    middle = (b"(?>%s?%s)" % (star, piece) for piece in rest[:-1])
    return b"".join([first, *middle, *(star + piece for piece in rest[-1:])])
