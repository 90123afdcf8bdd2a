"""The output of one run of a container, and the ways to read it."""

import asyncio
import contextlib
import os
import struct
import time
from bisect import bisect_left
from collections.abc import AsyncGenerator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import BinaryIO

from gpujob.local.node.changes import ChangeNotifier

# The file is a series of frames: when a chunk arrived, in nanoseconds, its length, and the chunk.
_HEADER = struct.Struct("<QI")
_CHUNK = 65536
_BETWEEN_INDEX_ENTRIES = 256 * 1024
_MOST_UNWRITTEN = 32 * 1024 * 1024
_DROPPING = b"gpujob: the disk is full, so output is dropped from here on\n"
_DROPPED = b"gpujob: %d lines (%d bytes) were dropped because the disk was full\n"
_LOST = b"gpujob: the end of this log was lost, because the disk was full or the machine crashed\n"
_KEPT_END = 2048  # A kubelet's limits for a termination message taken from the logs.
_KEPT_LINES = 80


@dataclass(frozen=True)
class LogOptions:
    follow: bool = False
    timestamps: bool = False
    tail_lines: int | None = None
    since_ns: int = 0


class _Reading(asyncio.StreamReaderProtocol):
    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(None)  # A terminal ends with an error, where a pipe just ends.


class Log:
    """One run's output, in a file. What the disk has no room for waits in memory.

    Readers find those frames too. Only when too many wait is output dropped, and then the log says
    so.
    """

    def __init__(self, path: Path, *, earlier: bool = False) -> None:
        """Start a log, or with `earlier` read the one that the node wrote before it restarted."""
        self._path = path
        self._file = path.open("r+b" if earlier else "wb", buffering=0)
        self._written = 0  # Up to here, the file holds whole frames.
        self._unwritten = bytearray()
        self._dropped_lines = self._dropped_bytes = 0
        self._size = 0  # Of all frames, written or not.
        self._newlines = 0
        self._index = [(0, 0)]  # Newlines before some frames, and where those begin.
        self._end = b""
        self._latest_ns = 0
        self._changes = ChangeNotifier()
        if earlier:
            self._read_earlier()

    async def record(self, pipe: int) -> None:
        """Copy from the pipe until all of its writers have gone."""
        stream = asyncio.StreamReader()
        transport, _ = await asyncio.get_running_loop().connect_read_pipe(
            lambda: _Reading(stream), os.fdopen(pipe, "rb")
        )
        try:
            while chunk := await stream.read(_CHUNK):
                self._append(chunk)
        finally:
            transport.close()
            self.close()

    def close(self) -> None:
        if not self._file.closed:
            self._report_dropped()
            self._write()
        self._file.close()
        self._changes.announce()

    def last_lines(self) -> str:
        return b"".join(self._end.splitlines(True)[-_KEPT_LINES:]).decode(errors="replace")

    def read(self, selection: LogOptions) -> AsyncGenerator[bytes]:
        """Return the chosen lines. It opens the file at once, in case the pod is then removed."""
        lines = self._newlines + (self._end[-1:] not in (b"", b"\n"))
        skip = 0 if selection.tail_lines is None else max(0, lines - selection.tail_lines)
        # Start from an index entry before the first wanted line. An entry may point inside a line,
        # so it must be in one that is skipped.
        passed, position = self._index[max(bisect_left(self._index, (skip,)) - 1, 0)]
        file = self._path.open("rb", buffering=0)
        return self._select(file, position, selection, skip - passed)

    def from_now_on(self) -> AsyncGenerator[bytes]:
        """Return whatever is added, as it comes."""
        return self._select(self._path.open("rb", buffering=0), self._size, LogOptions(True), 0)

    def _read_earlier(self) -> None:
        with self._path.open("rb") as file:
            while len(header := file.read(_HEADER.size)) == _HEADER.size:
                arrived, length = _HEADER.unpack(header)
                if not length or len(chunk := file.read(length)) < length:
                    break
                self._count(arrived, chunk)
        self._written = self._size
        if self._path.stat().st_size > self._size:
            self._file.truncate(self._size)
            self._add_own_line(_LOST)
        self.close()

    def _append(self, chunk: bytes) -> None:
        """Add the command's output. On a full disk, dropping it is better than stopping the job."""
        self._write()
        if len(self._unwritten) < _MOST_UNWRITTEN:
            self._report_dropped()
            self._add(chunk)
            self._write()
            return
        if not self._dropped_bytes:
            self._add_own_line(_DROPPING)
        self._dropped_lines += chunk.count(b"\n")
        self._dropped_bytes += len(chunk)

    def _report_dropped(self) -> None:
        if self._dropped_bytes:
            self._add_own_line(_DROPPED % (self._dropped_lines, self._dropped_bytes))
            self._dropped_lines = self._dropped_bytes = 0

    def _add_own_line(self, line: bytes) -> None:
        self._add(line if self._end[-1:] in (b"", b"\n") else b"\n" + line)

    def _add(self, chunk: bytes) -> None:
        arrived = time.time_ns()
        self._unwritten += _HEADER.pack(arrived, len(chunk)) + chunk
        self._count(arrived, chunk)

    def _write(self) -> None:
        """Move whole frames from memory to the file, for as long as the disk takes them."""
        while self._unwritten:
            frame = self._unwritten[: _HEADER.size + _HEADER.unpack_from(self._unwritten)[1]]
            try:
                is_whole = os.pwrite(self._file.fileno(), frame, self._written) == len(frame)
            except OSError:
                is_whole = False
            if not is_whole:
                # Leave one byte of a header, which needs no room. It tells a later node that more
                # was to come.
                with contextlib.suppress(OSError):
                    self._file.truncate(self._written + 1)
                return
            self._written += len(frame)
            del self._unwritten[: len(frame)]

    def _count(self, arrived: int, chunk: bytes) -> None:
        self._latest_ns = arrived
        self._end = (self._end + chunk)[-_KEPT_END:]
        self._size += _HEADER.size + len(chunk)
        self._newlines += chunk.count(b"\n")
        if self._size - self._index[-1][1] >= _BETWEEN_INDEX_ENTRIES:
            self._index.append((self._newlines, self._size))
        self._changes.announce()

    async def _select(
        self, file: BinaryIO, position: int, selection: LogOptions, skip: int
    ) -> AsyncGenerator[bytes]:
        """Yield the lines from `position` on, less the first `skip`.

        A line may span frames. It has the time of its start, and is kept or left out whole.
        The last line, asked for alone, has the time of its latest part, as with a kubelet. That
        is how a progress bar, which is one line for hours, shows that its job is alive.
        """
        last_alone = selection.tail_lines == 1 and not selection.follow
        at_line_start, wanted = True, False
        with file:
            async for arrived, chunk in self._frames(file, position, selection.follow):
                time_ns = self._latest_ns if last_alone else arrived
                stamp = _timestamp(time_ns) if selection.timestamps else b""
                *whole, rest = chunk.split(b"\n")
                output = []
                for piece in filter(None, [*(line + b"\n" for line in whole), rest]):
                    if at_line_start:
                        wanted = skip <= 0 and arrived >= selection.since_ns
                        skip -= 1
                    if wanted:
                        output.append(stamp + piece if at_line_start else piece)
                    at_line_start = piece.endswith(b"\n")
                if output:
                    yield b"".join(output)

    async def _frames(
        self, file: BinaryIO, position: int, follow: bool
    ) -> AsyncGenerator[tuple[int, bytes]]:
        def has_more_or_has_ended() -> bool:
            return position < self._size or self._file.closed

        end = self._size
        while True:
            if follow:
                await self._changes.until(has_more_or_has_ended)
                end = self._size
            if position >= end:
                return
            arrived, length = _HEADER.unpack(self._bytes_at(file, position, _HEADER.size))
            yield arrived, self._bytes_at(file, position + _HEADER.size, length)
            position += _HEADER.size + length
            await asyncio.sleep(0)  # A long log must not hold up the node.

    def _bytes_at(self, file: BinaryIO, position: int, length: int) -> bytes:
        if (in_memory := position - self._written) >= 0:
            return bytes(self._unwritten[in_memory : in_memory + length])
        return os.pread(file.fileno(), length, position)


def _timestamp(nanoseconds: int) -> bytes:
    seconds, fraction = divmod(nanoseconds, 10**9)
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%S}.{fraction:09}Z ".encode()
