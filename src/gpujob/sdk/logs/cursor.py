"""Turns one container's timestamped log into lines, once each, over any number of connections."""

import codecs
import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import repeat
from typing import NamedTuple

from gpujob.api.printable import printable

UNSTAMPED = datetime.fromtimestamp(0, UTC)

_LONGEST = 1 << 16
_REDRAW_SECONDS = 5
_STAMP = re.compile(r"(\d{4}-\d\d-\d\dT[\d:.]+(?:Z|[-+]\d\d:\d\d)) ")
# The same log gives the same pieces however it is cut into chunks, so pieces can be counted.
_PIECE = re.compile(rf"([^\r\n]{{0,{_LONGEST}}}+)([\r\n]|(?=[^\r\n]))")
_CURSOR_UP = "\x1b[A"


class RawLine(NamedTuple):
    time: datetime
    text: str
    is_passing: bool = False


class Cursor:
    """A place in a log: a timestamp, and how many pieces with that timestamp have been read.

    The API resumes a log only at a whole second, so a new connection begins with some pieces
    that were read before. A piece ends with a line feed or a carriage return, or when it is full.
    """

    def __init__(self, redraws: bool = False) -> None:
        self._redraws = redraws
        self._place = (UNSTAMPED, 0)
        self._latest = UNSTAMPED  # Standard output and error can be slightly out of order.
        self._drawn = ""  # What a progress bar shows, if we have not passed that on.
        self._redrawn_at: float | None = None
        self._rows_up = 0
        self.rewind()

    @property
    def since(self) -> datetime | None:
        """Where the next connection should begin."""
        time = self._place[0]
        return None if time is UNSTAMPED else time - timedelta(microseconds=time.microsecond)

    @property
    def is_mid_line(self) -> bool:
        """Whether what has been fed ends without a line feed."""
        return bool(self._rest) or not self._at_line_start

    def rewind(self) -> None:
        """Forget the unfinished piece: a new connection will bring it again."""
        self._decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        self._rest = ""
        self._reading = (UNSTAMPED, 0)
        self._at_line_start = True
        self._repeating = self._place[1] > 0

    def feed(self, chunk: bytes, now: float) -> list[RawLine]:
        """The new lines. A line that redraws itself is passed on every few seconds of `now`.

        With `redraws`, its present state follows the lines of each chunk instead.
        """
        text = self._rest + self._decode(chunk)
        whole, _, rest = text.rpartition("\n")
        lines = self._plain_lines(whole)
        lines += self._lines(rest if lines else text, now)
        if self._redraws and not self._repeating and (state := self._present_state()):
            lines.append(RawLine(self._reading[0], state, is_passing=True))
        return lines

    def finish(self) -> list[RawLine]:
        """The last line of a log that will not grow, if it lacked a line feed."""
        rest = self._rest + self._decode(b"", True)
        if not rest and not self._drawn:
            return []
        self._rows_up = 0
        return [line for line in self._lines(rest.replace(_CURSOR_UP, "") + "\n", 0) if line.text]

    def _present_state(self) -> str:
        """What a bar shows now. tqdm writes a carriage return first, so that has no ending yet."""
        unfinished = "" if self._at_line_start else printable(self._rest)
        # A bar covers its earlier state, so a shorter one has been cut off by the chunk's end.
        return unfinished if len(unfinished) >= len(self._drawn) else self._drawn

    def _plain_lines(self, text: str) -> list[RawLine]:
        """A fast path for `_lines`. It gives nothing unless all lines are new and ordinary."""
        has_bar = self._drawn or self._rows_up or self._redrawn_at is not None
        if (
            has_bar
            or self._repeating
            or not self._at_line_start
            or "\r" in text
            or _CURSOR_UP in text
        ):
            return []
        rows = text.split("\n")
        if not _STAMP.match(text) or max(map(len, rows)) > _LONGEST:
            return []
        try:
            pairs = [row.split(" ", 1) for row in rows]
            times = [datetime.fromisoformat(stamp) for stamp, _ in pairs]
            self._latest = max(self._latest, *times)
        except (ValueError, TypeError):  # Some row has no timestamp.
            return []
        last = times[-1]
        alike = next((n for n, time in enumerate(reversed(times)) if time != last), len(times))
        if alike == len(times) and self._reading[0] == last:
            alike += self._reading[1]
        self._place = self._reading = (last, alike)
        texts = [words for _, words in pairs]
        if not "".join(texts).isprintable():
            texts = [*map(printable, texts)]
        # As `map(RawLine, ...)`, but with no call of Python code for each line.
        return [*map(tuple.__new__, repeat(RawLine), zip(times, texts, repeat(False)))]

    def _lines(self, text: str, now: float) -> Iterator[RawLine]:
        position = 0
        while match := _PIECE.match(text, position):
            position = match.end()
            piece, ending = self._without_stamp(match[1]), match[2]
            self._at_line_start = ending == "\n"
            if self._is_new():
                ending = "\r" if self._returns_to_bar(piece, ending) else ending
                if (shown := self._show(printable(piece), ending, now)) is not None:
                    yield RawLine(self._reading[0], shown)
        self._rest = text[position:]

    def _returns_to_bar(self, piece: str, ending: str) -> bool:
        """Whether a line feed only moves tqdm down to a bar on a lower row, and ends no line."""
        if piece:
            self._rows_up = piece.count(_CURSOR_UP) if piece.endswith(_CURSOR_UP) else 0
        if ending != "\n" or not self._rows_up:
            return False
        self._rows_up -= 1
        return True

    def _without_stamp(self, piece: str) -> str:
        time, count = self._reading
        if self._at_line_start and (match := _STAMP.match(piece)):
            try:
                stamp = datetime.fromisoformat(match[1])
            except ValueError:
                stamp = time
            piece = piece[match.end() :]
            if stamp != time:
                time, count = stamp, 0
        self._reading = (time, count + 1)
        return piece

    def _is_new(self) -> bool:
        """Whether the piece just read was not read before. If so, the cursor moves to it."""
        time = self._reading[0]
        # A later time ends the repetition too, in case our place has been rotated out of the log.
        if self._repeating and time <= self._latest:
            self._repeating = self._reading != self._place
            return False
        self._repeating = False
        self._place, self._latest = self._reading, max(time, self._latest)
        return True

    def _show(self, text: str, ending: str, now: float) -> str | None:
        if ending != "\r":
            was_redrawn = self._redrawn_at is not None
            text, self._drawn, self._redrawn_at = text or self._drawn, "", None
            return None if was_redrawn and not text else text
        self._drawn = text or self._drawn
        if not self._drawn or self._redraws:
            return None
        if self._redrawn_at is None:
            self._redrawn_at = now
        if now - self._redrawn_at < _REDRAW_SECONDS:
            return None
        text, self._drawn, self._redrawn_at = self._drawn, "", now
        return text


class EveryStateCursor(Cursor):
    """Gives every state of a progress bar as a line, since those hold the metrics."""

    _is_overlong = False

    def _show(self, text: str, ending: str, now: float) -> str | None:
        was_overlong, self._is_overlong = self._is_overlong, not ending
        return None if was_overlong or self._is_overlong or not text else text
