"""One request for a container's log, which takes up where the last one left off."""

import asyncio
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from datetime import datetime

from gpujob.kube import Client, NotFound, Unreachable
from gpujob.sdk.logs.cursor import Cursor, RawLine
from gpujob.sdk.logs.pods import LoggingPod, get_pod

# A log has no heartbeat, so only a new connection tells a quiet pod from a dead route.
_SILENCE_SECONDS = 120
_END_SECONDS = 5
_BATCH_BYTES = 16 * 1024  # Lines take several times their bytes, and every pod holds a batch.


class PodGone(Exception):
    def __init__(self) -> None:
        super().__init__("it was deleted")


class Silence(Unreachable):
    """Nothing came for a long time, which is no fault if the pod had nothing to say."""


class Connector:
    """Opens one container's log again and again, each time from where the cursor stands."""

    def __init__(
        self,
        client: Client,
        pod: LoggingPod,
        container: str,
        tail: int | None,
        redraws: bool = False,
        since: datetime | None = None,
    ) -> None:
        self.cursor = Cursor(redraws)
        self.chunks_read = 0
        self.awaits_consumer = False
        self.ended_cleanly = False
        """Whether the last connection that brought anything was ended by the server."""
        self._client = client
        self._pod = pod
        self._container = container
        self._tail = tail
        self._since = since and since.replace(microsecond=0)
        self._deadline: asyncio.Timeout | None = None

    def expect_end(self) -> None:
        """Shorten the wait for data, because the container has stopped and its log must end."""
        if self._deadline and not self._deadline.expired():
            self._deadline.reschedule(asyncio.get_running_loop().time() + _END_SECONDS)

    async def read(
        self, *, follow: bool = False, previous: bool = False
    ) -> AsyncGenerator[list[RawLine]]:
        """The lines that are new. Raises `PodGone` or a `KubeError`."""
        since = self.cursor.since
        stream = self._client.logs(
            self._pod.name,
            namespace=self._pod.namespace,
            container=self._container,
            follow=follow,
            previous=previous,
            timestamps=True,
            since_time=since or self._since,
            tail_lines=None if since else self._tail,
        )
        opened = False
        async with aclosing(stream):
            while (chunk := await self._next(stream)) is not None:
                if not opened:
                    await self._rule_out_successor()
                    opened, self.ended_cleanly = True, False
                    self.cursor.rewind()
                self.chunks_read += 1
                self.awaits_consumer = True
                for part in _parts(chunk):
                    yield self.cursor.feed(part, asyncio.get_running_loop().time())
                self.awaits_consumer = False
        self.ended_cleanly = self.ended_cleanly or opened

    async def _next(self, stream: AsyncGenerator[bytes]) -> bytes | None:
        try:
            return await self._before_silence(stream)
        except NotFound:
            # A node that has just restarted gives the same answer for a pod that it does have.
            holder = await self._holder_of_name()
            if not holder or holder.uid != self._pod.uid:
                raise PodGone from None
            raise

    async def _before_silence(self, stream: AsyncGenerator[bytes]) -> bytes | None:
        try:
            async with asyncio.timeout(_SILENCE_SECONDS) as self._deadline:
                return await anext(stream, None)
        except TimeoutError:
            raise Silence("the connection fell silent") from None
        finally:
            self._deadline = None  # Before any other await: a finished timeout cannot be moved.

    async def _rule_out_successor(self) -> None:
        """Raise `PodGone` if the next attempt's pod, which has the same name, may be answering."""
        holder = await self._holder_of_name()
        if holder and holder.uid != self._pod.uid and holder.containers:
            raise PodGone

    async def _holder_of_name(self) -> LoggingPod | None:
        try:
            return await get_pod(self._client, self._pod)
        except NotFound:
            return None


def _parts(chunk: bytes) -> Iterator[bytes]:
    """Split a chunk into batches at line ends: an unfinished line would be drawn as a bar."""
    start = 0
    while start < len(chunk):
        end = chunk.find(b"\n", start + _BATCH_BYTES) + 1 or len(chunk)
        yield chunk[start:end]
        start = end
