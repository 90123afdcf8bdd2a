"""Several asynchronous streams as one."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Generic, Self, TypeVar

T = TypeVar("T")

_BUFFERED = 64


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
        for pump in self._pumps:
            pump.cancel()
        await asyncio.gather(*self._pumps, return_exceptions=True)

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
