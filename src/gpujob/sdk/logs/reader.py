"""Reads one container's log, through cut connections and the container's own restarts."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

from gpujob.api.types.resource import GpuJob
from gpujob.kube import Client, Forbidden, KubeError, Unreachable
from gpujob.runtime.backoff import Backoff
from gpujob.sdk.logs.attempts import Attempts
from gpujob.sdk.logs.connection import Connector, PodGone, Silence
from gpujob.sdk.logs.cursor import UNSTAMPED, RawLine
from gpujob.sdk.logs.lines import Gap, LogLine, Selection
from gpujob.sdk.logs.pods import ContainerState, LoggingContainer, LoggingPod

_TRIES = 4  # Before a failure is reported. A kubelet often refuses a log in its first moments.
_LONGEST_PAUSE_SECONDS = 5
_REMEMBERED_LINES = 100  # A termination message has at most 80.


class Reader:
    def __init__(
        self,
        client: Client,
        job: GpuJob,
        pod: LoggingPod,
        container: LoggingContainer,
        selection: Selection,
        tail: int | None,
    ) -> None:
        self.pod = pod
        self.source = container.source
        self.state = container.state
        self.is_closed = False
        self.recent: deque[str] = deque(maxlen=_REMEMBERED_LINES)
        self._log = Connector(client, pod, container.name, tail, selection.redraws, selection.since)
        self._attempts = Attempts(job, self.source, pod.is_supervised, pod.created)
        self._selection = selection
        self._news = asyncio.Event()
        self._idle = asyncio.Event()

    @property
    def has_read_all(self) -> bool:
        """Whether the log seems whole: it had lines, and its connection was not broken."""
        return self._log.ended_cleanly and bool(self.recent)

    def advance(self, state: ContainerState) -> None:
        if state > self.state:
            self.state = state
            self._log.expect_end()
            self._idle.clear()
            self._news.set()

    def close(self) -> None:
        """Finish the connection that is open, and open no other."""
        self.is_closed = True
        self._news.set()

    async def drain(self, patience: int) -> bool:
        """Wait for the end of the log. False if it was silent for `patience` seconds instead."""
        # Waits are counted, not timed: a full pipe can hold up the whole loop for hours.
        silent = 0
        while not self._idle.is_set() and silent < patience:
            before = self._log.chunks_read
            await _wait(self._idle, 1)
            active = self._log.awaits_consumer or self._log.chunks_read != before
            silent = 0 if active else silent + 1
        return self._idle.is_set()

    async def read(self) -> AsyncGenerator[list[LogLine] | Gap]:
        """What the log holds now."""
        for tries_left in reversed(range(_TRIES)):
            chunks = self._log.chunks_read
            try:
                async with aclosing(self._log.read()) as batches:
                    async for lines in batches:
                        yield self._selected(lines)
                yield self._selected(self._log.cursor.finish())
                return
            except Forbidden:
                raise
            except (KubeError, PodGone) as error:
                # The API server took the request. Another try would only wait as long again.
                is_silent = isinstance(error, Unreachable) and error.silent
                if is_silent and chunks == self._log.chunks_read:
                    yield Gap(self.source, f"no answer came from its node, {self.pod.node}")
                    return
                if not tries_left:
                    yield Gap(self.source, str(error))

    async def follow(self) -> AsyncGenerator[list[LogLine] | Gap]:
        """All that the container prints, until its pod is deleted or the reader is closed."""
        cursor, backoff, failures, restarts = self._log.cursor, Backoff(), 0, self.state.restarts
        with suppress(PodGone):
            while not self.is_closed:
                self._news.clear()
                state, since = self.state, cursor.since
                try:
                    async with aclosing(self._catch_up(state.restarts > restarts)) as batches:
                        async for lines in batches:
                            yield self._selected(lines)
                    failures, restarts = 0, state.restarts
                except Silence:
                    continue
                except Forbidden:
                    raise
                except KubeError as error:
                    failures = failures + 1 if cursor.since == since else 1
                    if failures == _TRIES:
                        yield Gap(self.source, str(error))
                backoff = backoff if cursor.since == since else Backoff()
                pause: float | None = min(backoff.next_delay(), _LONGEST_PAUSE_SECONDS)
                # Proxies end streams too. Only one opened after the container stopped is whole.
                if state.stopped and not failures:
                    yield self._selected(cursor.finish())
                    pause = None
                if (pause is None or failures >= _TRIES) and not self._news.is_set():
                    self._idle.set()
                await _wait(self._news, pause)
        if self._log.ended_cleanly:
            yield self._selected(cursor.finish())
        self.is_closed = True
        self._idle.set()

    async def _catch_up(self, restarted: bool) -> AsyncGenerator[list[RawLine]]:
        if restarted:
            with suppress(KubeError):  # The node may have dropped the earlier container.
                async with aclosing(self._log.read(previous=True)) as batches:
                    async for lines in batches:
                        yield lines
                yield self._log.cursor.finish()
        async with aclosing(self._log.read(follow=True)) as batches:
            async for lines in batches:
                yield lines

    def _selected(self, lines: list[RawLine]) -> list[LogLine]:
        found = self._attempts.divide(lines)
        # One more than is remembered, since the last may be passing.
        last = found[-_REMEMBERED_LINES - 1 :]
        self.recent.extend(x.text for x in last if x.time is not UNSTAMPED and not x.is_passing)
        if self._selection.ranks or self._selection.tasks:  # A pod may change its rank.
            found = [line for line in found if self._selection.has_source(line.source)]
        if self._selection.since or self._selection.pattern:
            return list(filter(self._selection.has_line, found))
        return found


async def _wait(event: asyncio.Event, seconds: float | None) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
