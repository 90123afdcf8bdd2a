"""A log's last so many bytes, from an API that can only be asked for its last so many lines."""

import asyncio
import io
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from datetime import datetime
from functools import partial
from typing import NamedTuple

from gpujob.kube.client import Client
from gpujob.kube.errors import KubeError

_FIRST_LINES = 200
_MOST_LINES = 20_000
_STAMP_BYTES = 40
_SHORTEST_PART = 1024  # Runtimes cut at 8 or 16 KiB.
_MOST_READ = 16 * 1024 * 1024
_START_BYTES, _END_BYTES = 512 * 1024, 128 * 1024
_BOTH_ENDS_SECONDS = 5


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


async def read_both_ends(
    client: Client, namespace: str, pod: str, container: str, since: datetime
) -> list[bytes]:
    """A log from a time on, with timestamps: whole, or if it is long its start and its end.

    It is empty if the log cannot be read within a few seconds.
    """
    logs = partial(client.logs, pod, namespace=namespace, container=container, timestamps=True)
    start = bytearray()
    with suppress(KubeError, TimeoutError):
        async with asyncio.timeout(_BOTH_ENDS_SECONDS), aclosing(logs(since_time=since)) as chunks:
            async for chunk in chunks:
                start += chunk
                if len(start) > _START_BYTES:
                    ends = read_end(lambda count: logs(tail_lines=count), _END_BYTES)
                    found = [end.data async for end in ends]
                    return [bytes(start[: start.rfind(b"\n") + 1]), found[-1]] if found else []
        return [bytes(start)] if not start or start[:4].isdigit() else []
    return []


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
