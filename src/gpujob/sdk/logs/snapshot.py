"""What a job's pods have printed so far, in the order of time."""

import asyncio
import heapq
from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack, aclosing
from datetime import datetime

from gpujob.api.resource import GpuJob
from gpujob.kube import Client
from gpujob.sdk.logs.cursor import UNSTAMPED
from gpujob.sdk.logs.lines import LogLine, Selection
from gpujob.sdk.logs.pods import list_pods
from gpujob.sdk.logs.reader import Gap, Reader


async def snapshot(
    client: Client, job: GpuJob, selection: Selection
) -> AsyncGenerator[LogLine | Gap]:
    """Holds one chunk of each log at a time, however long the logs are."""
    readers = [
        Reader(client, pod, container, selection, selection.tail)
        for pod in await list_pods(client, job)
        for container in pod.containers
        if selection.has_source(container.source)
    ]
    readers.sort(key=lambda reader: (reader.source.rank, reader.source.task))
    heads: list[tuple[datetime, int, LogLine | Gap]] = []

    async def advance(number: int) -> None:
        if item := await anext(logs[number], None):
            time = item.time if isinstance(item, LogLine) else UNSTAMPED
            heapq.heappush(heads, (time, number, item))

    async with AsyncExitStack() as stack:
        logs = [await stack.enter_async_context(aclosing(_items(reader))) for reader in readers]
        openings = await asyncio.gather(*map(advance, range(len(logs))), return_exceptions=True)
        if error := next(filter(None, openings), None):
            raise error
        while heads:
            _, number, item = heapq.heappop(heads)
            yield item
            await advance(number)


async def _items(reader: Reader) -> AsyncGenerator[LogLine | Gap]:
    async with aclosing(reader.read()) as batches:
        async for batch in batches:
            for item in batch if isinstance(batch, list) else [batch]:
                yield item
