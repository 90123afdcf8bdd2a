"""Reads one container's log for its numbers, and later only what it has gained."""

import asyncio
import copy
from collections.abc import Iterable
from contextlib import aclosing
from datetime import datetime

from gpujob.kube import Client
from gpujob.sdk.insight.progress.tracker import Tracker
from gpujob.sdk.logs.attempts import Attempts
from gpujob.sdk.logs.cursor import EveryStateCursor, RawLine
from gpujob.sdk.logs.pods import LoggingContainer
from gpujob.sdk.logs.whole import Seam

_BYTES_AT_ONCE = 1 << 12  # Other tasks get a turn after so many, since a log can take minutes.


class LogReader:
    def __init__(
        self, tracker: Tracker, attempts: Attempts, tail: int | None, seam: Seam | None = None
    ) -> None:
        """Prepare to read a log into `tracker`.

        That already has what earlier pods printed, or up to `seam` all that the claim has.
        """
        self._seam = seam or Seam()
        self.is_cut = False
        """Whether the first read got all of its `tail` lines, so that there may be earlier ones."""
        self._tracker, self._attempts, self._tail = tracker, attempts, tail
        self._cursor = EveryStateCursor()
        self._has_read_all = False
        # A first read that is cut short goes on in the next call, and so does its count.
        self._is_first_read, self._first_lines = not self._seam.time, 0
        self._reading = asyncio.Lock()

    async def catch_up(
        self, client: Client, namespace: str, container: LoggingContainer
    ) -> Tracker:
        """The numbers so far. Raises a `KubeError`, after which it can be called again."""
        async with self._reading:
            if not self._has_read_all:
                await self._read(client, namespace, container)
                self._has_read_all = container.state.stopped
            # An unfinished line may yet grow, as from loss=0.1 to loss=0.125. So it goes into a
            # copy, and is read again next time.
            tracker = self._tracker.copy()
            _add(
                tracker,
                copy.copy(self._attempts),
                filter(self._seam.is_new, copy.copy(self._cursor).finish()),
            )
            return tracker

    async def _read(self, client: Client, namespace: str, container: LoggingContainer) -> None:
        since = self._cursor.since or self._seam.time
        self._cursor.rewind()
        chunks = client.logs(
            container.source.pod,
            namespace=namespace,
            container=container.name,
            timestamps=True,
            since_time=since,
            tail_lines=None if since else self._tail,
        )
        async with aclosing(chunks):
            async for chunk in chunks:
                for start in range(0, len(chunk), _BYTES_AT_ONCE):
                    part = chunk[start : start + _BYTES_AT_ONCE]
                    lines = filter(self._seam.is_new, self._cursor.feed(part, 0))
                    _add(self._tracker, self._attempts, lines)
                    self._first_lines += part.count(b"\n")
                    await asyncio.sleep(0)
        if self._is_first_read and self._tail is not None:
            self.is_cut = self._first_lines + self._cursor.is_mid_line >= self._tail
        self._is_first_read = False


def read_whole(
    tracker: Tracker, attempts: Attempts, log: bytes, after: datetime | None = None
) -> datetime | None:
    """Add the numbers that a finished log has `after` a time, and return its last line's time."""
    cursor = EveryStateCursor()
    lines = attempts.divide([*cursor.feed(log, 0), *cursor.finish()])
    for line in lines:
        if not after or line.time > after:
            tracker.read(line.source.attempt, line.time, line.text)
    return lines[-1].time if lines else after


def _add(tracker: Tracker, attempts: Attempts, lines: Iterable[RawLine]) -> None:
    for line in attempts.divide(lines):
        tracker.read(line.source.attempt, line.time, line.text)
