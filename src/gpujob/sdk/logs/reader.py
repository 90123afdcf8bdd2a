"""Reads one container's log, through cut connections and the container's own restarts."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from dataclasses import dataclass

from gpujob.kube import Client, Forbidden, KubeError, NotFound, Unauthorized
from gpujob.runtime.backoff import Backoff
from gpujob.sdk.logs.cursor import UNSTAMPED, Cursor, Line
from gpujob.sdk.logs.lines import LogLine, Selection, Source
from gpujob.sdk.logs.pods import Container, LoggingPod, Progress, get_pod
from gpujob.sdk.text import printable

_TRIES = 4  # Before a failure is reported. A kubelet often refuses a log in its first moments.
_LONGEST_PAUSE_SECONDS = 5
_REMEMBERED_LINES = 100  # A termination message has at most 80.


@dataclass(frozen=True, slots=True)
class Gap:
    """Some of a container's output cannot be read, for now or for good."""

    source: Source
    reason: str

    def __str__(self) -> str:
        return printable(f"cannot read the log of pod {self.source.pod}: {self.reason}")


class Reader:
    def __init__(
        self,
        client: Client,
        pod: LoggingPod,
        container: Container,
        selection: Selection,
        tail: int | None,
    ) -> None:
        self.pod = pod
        self.source = container.source
        self.progress = container.progress
        self.is_gone = False
        self.reached_end = False
        """Whether the last connection that opened brought a log, and was not broken."""
        self.recent: deque[str] = deque(maxlen=_REMEMBERED_LINES)
        self._client = client
        self._container = container.name
        self._selection = selection
        self._tail = tail
        self._cursor = Cursor()
        self._news = asyncio.Event()
        self._idle = asyncio.Event()
        self._heard_at: float | None = None  # None while our consumer keeps us waiting.

    def advance(self, progress: Progress) -> None:
        if progress > self.progress:
            self.progress = progress
            self._idle.clear()
            self._news.set()

    def pod_deleted(self) -> None:
        self.is_gone = True
        self._news.set()

    async def drain(self, patience: float) -> None:
        """Wait for the end of the log, or until it has been silent for `patience` seconds."""
        clock = asyncio.get_running_loop().time
        started = clock()
        while not self._idle.is_set():
            silent = 0 if self._heard_at is None else clock() - max(started, self._heard_at)
            if silent >= patience:
                return
            await _wait(self._idle, patience - silent)

    async def read(self) -> AsyncGenerator[list[LogLine] | Gap]:
        """What the log holds now."""
        for tries_left in reversed(range(_TRIES)):
            try:
                async with aclosing(self._connection()) as batches:
                    async for batch in batches:
                        yield batch
                break
            except (Forbidden, Unauthorized):
                raise
            except KubeError as error:
                if not tries_left:
                    yield Gap(self.source, str(error))
        yield self._selected(self._cursor.finish())

    async def follow(self) -> AsyncGenerator[list[LogLine] | Gap]:
        """All that the container prints, until its pod is deleted."""
        backoff, failures, restarts = Backoff(), 0, self.progress.restarts
        try:
            while not self.is_gone:
                self._news.clear()
                progress, since = self.progress, self._cursor.since
                try:
                    async with aclosing(self._catch_up(progress.restarts > restarts)) as batches:
                        async for batch in batches:
                            yield batch
                    failures, restarts = 0, progress.restarts
                except NotFound:
                    break
                except (Forbidden, Unauthorized):
                    raise
                except KubeError as error:
                    failures = failures + 1 if self._cursor.since == since else 1
                    if failures == _TRIES:
                        yield Gap(self.source, str(error))
                # Proxies end streams too. Only one opened after the container stopped is whole.
                if progress.stopped and (not failures or failures >= _TRIES):
                    yield self._selected(self._cursor.finish())
                    await self._rest()
                else:
                    backoff = backoff if self._cursor.since == since else Backoff()
                    await _wait(self._news, min(backoff.next_delay(), _LONGEST_PAUSE_SECONDS))
            yield self._selected(self._cursor.finish())
        finally:
            self.is_gone = True
            self._idle.set()

    async def _rest(self) -> None:
        if not self._news.is_set():
            self._idle.set()
            await self._news.wait()

    async def _catch_up(self, restarted: bool) -> AsyncGenerator[list[LogLine]]:
        if restarted:
            with suppress(KubeError):  # The node may have dropped the earlier container.
                async with aclosing(self._connection(previous=True)) as batches:
                    async for batch in batches:
                        yield batch
                yield self._selected(self._cursor.finish())
        async with aclosing(self._connection(follow=True)) as batches:
            async for batch in batches:
                yield batch

    async def _connection(
        self, *, follow: bool = False, previous: bool = False
    ) -> AsyncGenerator[list[LogLine]]:
        clock = asyncio.get_running_loop().time
        self._heard_at = self._heard_at or clock()
        since = self._cursor.since
        stream = self._client.logs(
            self.pod.name,
            namespace=self.pod.namespace,
            container=self._container,
            follow=follow,
            previous=previous,
            timestamps=True,
            since_time=since,
            tail_lines=None if since else self._tail,
        )
        opened = False
        async with aclosing(stream) as chunks:
            async for chunk in chunks:
                if not opened:
                    await self._rule_out_successor()
                    opened, self.reached_end = True, False
                    self._cursor.rewind()
                self._heard_at = None
                yield self._selected(self._cursor.feed(chunk, clock()))
                self._heard_at = clock()
        self.reached_end = opened or self.reached_end

    async def _rule_out_successor(self) -> None:
        """A log is asked for by name, and the next attempt's pod has the same one."""
        try:
            holder = await get_pod(self._client, self.pod)
        except NotFound:
            return
        if holder.uid != self.pod.uid and holder.containers:
            raise NotFound(f"the pod {self.pod.name} was replaced")

    def _selected(self, lines: list[Line]) -> list[LogLine]:
        self.recent.extend(text for time, text in lines if time is not UNSTAMPED)
        has_text = self._selection.has_text
        return [LogLine(self.source, time, text) for time, text in lines if has_text(text)]


async def _wait(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
