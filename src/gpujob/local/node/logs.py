"""The output of one run of a container, and the ways to read it."""

import asyncio
import os
import struct
import time
from bisect import bisect_left
from collections.abc import AsyncGenerator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import BinaryIO

from gpujob.local.node.changes import Changes

# The file is a series of frames: when a chunk arrived, in nanoseconds, its length, and the chunk.
_HEADER = struct.Struct("<QI")
_CHUNK = 65536
_BETWEEN_LANDMARKS = 256 * 1024
_KEPT_END = 2048  # A kubelet's limits for a termination message taken from the logs.
_KEPT_LINES = 80


@dataclass(frozen=True)
class Selection:
    follow: bool = False
    timestamps: bool = False
    tail_lines: int | None = None
    since_ns: int = 0


class Log:
    def __init__(self, path: Path, *, earlier: bool = False) -> None:
        """`earlier` opens what the node wrote before it restarted, only to be read."""
        self._path = path
        self._file = path.open("ab" if earlier else "wb", buffering=0)
        self._size = 0  # Up to here, the file holds whole frames.
        self._newlines = 0
        self._landmarks = [(0, 0)]  # Newlines before some frames, and where those begin.
        self._end = b""
        self._latest_ns = 0
        self._changes = Changes()
        if earlier:
            self._take_stock()

    async def record(self, pipe: int) -> None:
        """Copy from the pipe until all of its writers have gone."""
        stream = asyncio.StreamReader()
        transport, _ = await asyncio.get_running_loop().connect_read_pipe(
            lambda: asyncio.StreamReaderProtocol(stream), os.fdopen(pipe, "rb")
        )
        try:
            while chunk := await stream.read(_CHUNK):
                self._append(chunk)
        finally:
            transport.close()
            self.close()

    def close(self) -> None:
        self._file.close()
        self._changes.announce()

    def last_lines(self) -> str:
        return b"".join(self._end.splitlines(True)[-_KEPT_LINES:]).decode(errors="replace")

    def read(self, selection: Selection) -> AsyncGenerator[bytes]:
        """The file is opened at once, so that the pod's removal cannot cut the reader short."""
        lines = self._newlines + (self._end[-1:] not in (b"", b"\n"))
        skip = 0 if selection.tail_lines is None else max(0, lines - selection.tail_lines)
        # A landmark may stand inside a line, so it must be in one that is skipped.
        passed, position = self._landmarks[max(bisect_left(self._landmarks, (skip,)) - 1, 0)]
        file = self._path.open("rb", buffering=0)
        file.seek(position)
        return self._select(file, selection, skip - passed)

    def _take_stock(self) -> None:
        with self._path.open("rb") as file:
            while len(header := file.read(_HEADER.size)) == _HEADER.size:
                self._latest_ns, length = _HEADER.unpack(header)
                if len(chunk := file.read(length)) == length:
                    self._end = (self._end + chunk)[-_KEPT_END:]
                    self._count(chunk)
        self.close()

    def _append(self, chunk: bytes) -> None:
        self._latest_ns = time.time_ns()
        frame = _HEADER.pack(self._latest_ns, len(chunk)) + chunk
        self._end = (self._end + chunk)[-_KEPT_END:]
        try:
            if os.pwrite(self._file.fileno(), frame, self._size) < len(frame):
                return
        except OSError:
            return  # On a full disk, losing output is better than losing the job.
        self._count(chunk)

    def _count(self, chunk: bytes) -> None:
        self._size += _HEADER.size + len(chunk)
        self._newlines += chunk.count(b"\n")
        if self._size - self._landmarks[-1][1] >= _BETWEEN_LANDMARKS:
            self._landmarks.append((self._newlines, self._size))
        self._changes.announce()

    async def _select(
        self, file: BinaryIO, selection: Selection, skip: int
    ) -> AsyncGenerator[bytes]:
        """A line may span frames. It has the time of its start, and is kept or left out whole.

        The last line, asked for alone, has the time of its latest part, as with a kubelet. That
        is how a progress bar, which is one line for hours, shows that its job is alive.
        """
        last_alone = selection.tail_lines == 1 and not selection.follow
        at_line_start, wanted = True, False
        with file:
            async for arrived, chunk in self._frames(file, selection.follow):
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

    async def _frames(self, file: BinaryIO, follow: bool) -> AsyncGenerator[tuple[int, bytes]]:
        end = self._size
        while True:
            if follow:
                await self._changes.until(lambda: file.tell() < self._size or self._file.closed)
                end = self._size
            if file.tell() >= end:
                return
            arrived, length = _HEADER.unpack(file.read(_HEADER.size))
            yield arrived, file.read(length)
            await asyncio.sleep(0)  # A long log must not hold up the node.


def _timestamp(nanoseconds: int) -> bytes:
    seconds, fraction = divmod(nanoseconds, 10**9)
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%S}.{fraction:09}Z ".encode()
