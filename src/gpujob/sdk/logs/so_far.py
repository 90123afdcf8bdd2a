"""What a job's pods have printed so far, in the order of time."""

import asyncio
import heapq
from collections import defaultdict, deque
from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack, aclosing
from dataclasses import replace
from datetime import datetime

from gpujob.api.facts.kept_logs import KeptLog
from gpujob.api.types.resource import GpuJob
from gpujob.kube import Client, Forbidden, KubeError
from gpujob.sdk.errors import JobError
from gpujob.sdk.logs import kept, missing, whole
from gpujob.sdk.logs.attempts import may_hold
from gpujob.sdk.logs.cursor import UNSTAMPED
from gpujob.sdk.logs.lines import Gap, LogLine, Selection, Source
from gpujob.sdk.logs.pods import LoggingPod
from gpujob.sdk.logs.reader import Reader

_Items = AsyncGenerator[LogLine | Gap]


async def read_so_far(
    client: Client, job: GpuJob, selection: Selection, pods: list[LoggingPod]
) -> _Items:
    """The pods' lines in the order of time, and then a gap for the logs that are gone.

    It holds one chunk of each log at a time, however long the logs are.
    """
    if (attempt := selection.attempt_of(job)) is None:
        logs = [
            (c.source, _items(Reader(client, job, pod, c, selection, selection.tail)))
            for pod in pods
            for c in pod.containers
        ]
        gap = missing.of_pods(job, selection, [source for source, _ in logs])
    else:
        logs, gap = await _logs_of_attempt(client, job, pods, selection, attempt)
    async with AsyncExitStack() as stack:
        try:
            if await whole.is_needed(client, job, pods, selection):
                copies = await stack.enter_async_context(whole.open_logs(client, job))
                if copied := _with_whole_logs(copies, logs, selection):
                    logs, gap = copied, missing.of_pods(job, selection, [who for who, _ in copied])
        except (JobError, KubeError) as error:
            yield Gap(None, f"cannot read the whole logs of {job.name}: {error}")
        logs.sort(key=lambda log: (log[0].rank, log[0].task))
        moved = {pod.name for pod in pods if pod.has_moved}
        wanted = [log for who, log in logs if who.pod in moved or selection.has_source(who)]
        async with aclosing(_merged(wanted)) as items:
            async for item in items:
                yield item
    if gap:
        yield gap


def _with_whole_logs(
    copies: whole.WholeLogs, logs: list[tuple[Source, _Items]], selection: Selection
) -> list[tuple[Source, _Items]]:
    """The logs, with each rank's copy on the claim put first. Empty if the claim has none."""
    attempt = selection.attempt_of(copies.job)
    files: dict[tuple[str, int], list[whole.LogFile]] = defaultdict(list)
    for file in copies.files:
        if attempt is None or file.source.attempt <= attempt:
            files[file.source.task, file.source.index].append(file)
    live: dict[tuple[str, int], list[_Items]] = defaultdict(list)
    joined = []
    for source, items in logs:
        if not source.container and (source.task, source.index) in files:
            live[source.task, source.index].append(items)
        else:
            joined.append((source, items))
    for place, own in files.items():
        if not selection.has_source(own[-1].source):
            continue
        if attempt is not None:  # A file of an earlier attempt may go on into this one.
            own = [file for file in own if file.source.attempt == own[-1].source.attempt]
        items = _last(_whole_log(copies, own, live[place], selection), selection)
        joined.append((own[-1].source, items))
    return joined if files else []


async def _whole_log(
    copies: whole.WholeLogs, files: list[whole.LogFile], live: list[_Items], selection: Selection
) -> _Items:
    """One rank's lines from the claim, and then any later ones that only its pod has."""
    attempt, seam = selection.attempt_of(copies.job), whole.Seam()
    tail = selection.tail if attempt is None else None
    async with aclosing(copies.lines(files, tail=tail)) as batches:
        async for lines in batches:
            seam.note(lines)
            for line in lines:
                if attempt in (None, line.source.attempt):
                    yield line
    for items in live:
        async with aclosing(items):
            async for item in items:
                if isinstance(item, LogLine) and seam.is_new(item):
                    yield item


async def _logs_of_attempt(
    client: Client, job: GpuJob, pods: list[LoggingPod], selection: Selection, attempt: int
) -> tuple[list[tuple[Source, _Items]], Gap | None]:
    """Each container's log in one attempt, live or kept, and a gap for those that are gone."""
    try:
        copies, is_forbidden = await kept.read(client, job, attempt), False
    except Forbidden:
        copies, is_forbidden = [], True
    unmatched = {(copy.uid, copy.container): copy for copy in copies}
    logs = []
    for pod in pods:
        for container in (c for c in pod.containers if may_hold(job, pod, c.source, attempt)):
            tail = None if pod.is_supervised else selection.tail
            reader = Reader(client, job, pod, container, replace(selection, pattern=None), tail)
            copy = unmatched.pop((pod.uid, container.source.container), None)
            logs.append((container.source, _of_attempt(job, selection, attempt, reader, copy)))
    for copy in unmatched.values():
        logs.append((kept.source_of(job, copy), _of_attempt(job, selection, attempt, None, copy)))
    found = [source for source, _ in logs]
    return logs, missing.of_attempt(job, selection, found, attempt, is_forbidden=is_forbidden)


def _of_attempt(
    job: GpuJob, selection: Selection, attempt: int, reader: Reader | None, copy: KeptLog | None
) -> _Items:
    """One container's lines in one attempt. The server's tail would be of the latest attempt."""
    return _last(_live_or_kept(job, selection, attempt, reader, copy), selection)


async def _last(items: _Items, selection: Selection) -> _Items:
    """The selected lines among the last `tail` of one log."""
    last: deque[LogLine] = deque(maxlen=selection.tail)
    async with aclosing(items):
        async for item in items:
            if isinstance(item, LogLine) and selection.tail is not None:
                last.append(item)
            elif isinstance(item, Gap) or selection.has_line(item):
                yield item
    for line in filter(selection.has_line, last):
        yield line


async def _live_or_kept(
    job: GpuJob, selection: Selection, attempt: int, reader: Reader | None, copy: KeptLog | None
) -> _Items:
    """The attempt's lines from the pod's own log, which is longer, or else from the kept copy."""
    if reader:
        async with aclosing(_items(reader)) as items:
            async for item in items:
                if isinstance(item, LogLine) and item.source.attempt == attempt:
                    copy = None
                    yield item
                elif isinstance(item, Gap) and not copy:
                    yield item
    if copy and selection.has_source(kept.source_of(job, copy)):
        for item in kept.items(job, copy, selection):
            yield item


async def _merged(logs: list[_Items]) -> _Items:
    """Merge the logs by time, holding one line of each."""
    heads: list[tuple[datetime, int, LogLine | Gap]] = []

    async def advance(number: int) -> None:
        if item := await anext(logs[number], None):
            time = item.time if isinstance(item, LogLine) else UNSTAMPED
            heapq.heappush(heads, (time, number, item))

    async with AsyncExitStack() as stack:
        for log in logs:
            stack.push_async_callback(log.aclose)
        openings = await asyncio.gather(*map(advance, range(len(logs))), return_exceptions=True)
        if error := next(filter(None, openings), None):
            raise error
        while heads:
            _, number, item = heapq.heappop(heads)
            yield item
            await advance(number)


async def _items(reader: Reader) -> _Items:
    async with aclosing(reader.read()) as batches:
        async for batch in batches:
            for item in batch if isinstance(batch, list) else [batch]:
                yield item
