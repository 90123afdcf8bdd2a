"""Several asynchronous streams as one, and one as several."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Iterable
from contextlib import aclosing
from typing import Generic, Self, TypeVar

from gpujob.sdk.tasks import stop

T = TypeVar("T")

_BUFFERED = 4  # An item may be a batch of lines, and a sweep has a merger for each job.


class Merger(Generic[T]):
    """Yields the streams' items as they come, until every stream has ended or one has raised.

    A stream may be added at any time. A slow consumer holds the streams back.
    """

    def __init__(self, *streams: AsyncGenerator[T]) -> None:
        self._queue: asyncio.Queue[tuple[T] | Exception | None] = asyncio.Queue(_BUFFERED)
        self._pumps: set[asyncio.Task[None]] = set()
        self._open = 0
        for stream in streams:
            self.add(stream)

    def add(self, stream: AsyncGenerator[T]) -> None:
        self._open += 1
        pump = asyncio.create_task(self._pump(stream))
        self._pumps.add(pump)
        pump.add_done_callback(self._pumps.discard)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await stop(*self._pumps)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        while self._open:
            entry = await self._queue.get()
            if isinstance(entry, Exception):
                raise entry
            if entry:
                return entry[0]
            self._open -= 1
        raise StopAsyncIteration

    async def _pump(self, stream: AsyncGenerator[T]) -> None:
        try:
            async with aclosing(stream):
                async for item in stream:
                    await self._queue.put((item,))
        except Exception as error:
            await self._queue.put(error)
        else:
            await self._queue.put(None)


class Splitter(Generic[T]):
    """Deals out a stream that never ends. `route` gives an item's keys, or None for all of them.

    No consumer holds the others back, so its items wait for it without limit.
    """

    def __init__(
        self,
        stream: AsyncGenerator[T],
        keys: Iterable[str],
        route: Callable[[T], Iterable[str] | None],
    ) -> None:
        self._stream, self._route = stream, route
        self._queues: dict[str, asyncio.Queue[T | Exception]] = {k: asyncio.Queue() for k in keys}

    async def __aenter__(self) -> Self:
        self._dealing = asyncio.create_task(self._deal())
        return self

    async def __aexit__(self, *_: object) -> None:
        await stop(self._dealing)

    async def part(self, key: str) -> AsyncGenerator[T]:
        """The items that were routed to this key. Raises what the stream raises."""
        try:
            while not isinstance(item := await self._queues[key].get(), Exception):
                yield item
            raise item
        finally:
            del self._queues[key]

    async def _deal(self) -> None:
        try:
            async with aclosing(self._stream):
                async for item in self._stream:
                    keys = self._route(item)
                    for key in self._queues if keys is None else keys:
                        if key in self._queues:
                            self._queues[key].put_nowait(item)
        except Exception as error:
            for queue in self._queues.values():
                queue.put_nowait(error)
