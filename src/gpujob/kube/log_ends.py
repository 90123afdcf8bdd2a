"""A log's last so many bytes, from an API that can only be asked for its last so many lines."""

import io
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import NamedTuple

_FIRST_LINES = 200
_MOST_LINES = 20_000
_STAMP_BYTES = 40
_SHORTEST_PART = 1024  # Runtimes cut at 8 or 16 KiB.
_MOST_READ = 16 * 1024 * 1024


class LogEnd(NamedTuple):
    data: bytes
    """Lines with their timestamps."""
    is_whole: bool


async def read_end(
    last_lines: Callable[[int], AsyncGenerator[bytes]], size: int
) -> AsyncGenerator[LogEnd]:
    """Ever longer ends, so that a caller who runs out of time has the best so far.

    `last_lines` streams that many, with timestamps, which do not count towards `size`.
    """
    count, opened_before = _FIRST_LINES, None
    while (answer := await _read(last_lines(count), size + count * _STAMP_BYTES)) is not None:
        opening, data = answer
        if data and not opening[:4].isdigit():
            return  # A kubelet that cannot read a log may still answer 200, with its complaint.
        end, held = _last_bytes(data, size)
        # A kubelet counts each part of a long line as a line.
        most_parts = data.count(b"\n") + 1 + held // _SHORTEST_PART
        is_whole = held < size and (most_parts < count or opening == opened_before)
        yield LogEnd(end, is_whole)
        if is_whole or held >= size or count == _MOST_LINES:
            return
        guess = count * size // max(held, 1) * 5 // 4
        count, opened_before = min(max(guess, 2 * count), _MOST_LINES), opening


async def _read(chunks: AsyncGenerator[bytes], most: int) -> tuple[bytes, bytes] | None:
    """How the stream opens, and its end. None if that is too far away."""
    opening, data, total = b"", bytearray(), 0
    async with aclosing(chunks):
        async for chunk in chunks:
            opening += chunk[: _STAMP_BYTES - len(opening)]
            data += chunk
            if (total := total + len(chunk)) > _MOST_READ:
                return None
            if len(data) > 2 * most:  # The line that is cut keeps its timestamp.
                line = data.rfind(b"\n", 0, -most) + 1
                text = data.find(b" ", line, line + _STAMP_BYTES) + 1
                del data[text:-most], data[:line]
    return opening, bytes(data)


def _last_bytes(data: bytes, size: int) -> tuple[bytes, int]:
    """The lines that hold the last `size` bytes of text, and how many they do hold."""
    kept, held = [], 0
    for line in reversed(io.BytesIO(data).readlines()):
        stamp, _, text = line.partition(b" ")
        if held + len(text) > size:
            if len(text) > size // 2:  # A progress bar can be one line from start to finish.
                kept.append(stamp + b" " + text[held - size :])
            return b"".join(reversed(kept)), size
        kept.append(line)
        if (held := held + len(text)) == size:
            break
    return b"".join(reversed(kept)), held
