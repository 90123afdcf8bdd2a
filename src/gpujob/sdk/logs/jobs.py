"""The logs of several jobs as one stream, from a few lists and watches however many they are."""

import logging
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing

from gpujob.api.facts.history import is_record
from gpujob.api.types.resource import GpuJob
from gpujob.kube import Client
from gpujob.sdk.errors import JobError, JobNotFound
from gpujob.sdk.jobs import outcome
from gpujob.sdk.jobs.reading import JobEvent, Target
from gpujob.sdk.logs.feeds import Feed, feeds
from gpujob.sdk.logs.following import follow_feed
from gpujob.sdk.logs.lines import Gap, LogLine, Selection
from gpujob.sdk.logs.pods import list_pods_of
from gpujob.sdk.logs.so_far import read_so_far
from gpujob.sdk.streams import Merger

logger = logging.getLogger(__name__)

Item = list[LogLine] | Gap | JobEvent


async def logs_of(
    client: Client, jobs: Sequence[GpuJob], selection: Selection, *, follow: bool = False
) -> AsyncGenerator[Item]:
    """Read or follow the selected lines of stored jobs. Records of deleted jobs are only read."""
    if not (unique := [*{job.uid: job for job in jobs}.values()]):
        return
    if not all(job.uid for job in unique):
        raise JobError("logs_all needs stored jobs; use those that `submit` or `list` returned")
    selection.check(unique, follow=follow)
    read = _follow_all if follow and not all(map(is_record, unique)) else _read_all
    async with aclosing(read(client, unique, selection)) as items:
        async for item in items:
            yield item


async def only_lines(items: AsyncGenerator[Item]) -> AsyncGenerator[LogLine]:
    """The lines one by one. A gap is logged as a warning, and a deletion raises `JobNotFound`."""
    async with aclosing(items):
        async for item in items:
            match item:
                case list():
                    for line in item:
                        yield line
                case Gap():
                    logger.warning("%s", item)
                case JobEvent("Deleted", GpuJob() as job):
                    raise Target.of(job, job.namespace).missing()


async def _read_all(
    client: Client, jobs: Sequence[GpuJob], selection: Selection
) -> AsyncGenerator[Item]:
    """What each job has printed so far, one job after another, and after each a Listed event."""
    pods = await list_pods_of(client, jobs)
    for job in jobs:
        async with aclosing(read_so_far(client, job, selection, pods[job.uid])) as items:
            async for item in items:
                yield item if isinstance(item, Gap) else [item]
        yield JobEvent("Listed", job)


async def _follow_all(
    client: Client, jobs: Sequence[GpuJob], selection: Selection
) -> AsyncGenerator[Item]:
    """The jobs' lines and changes as they come, until every job is over or deleted."""
    async with (
        feeds(client, jobs) as each,
        Merger(*(_follow(client, feed, selection) for feed in each)) as items,
    ):
        async for item in items:
            yield item


async def _follow(client: Client, feed: Feed, selection: Selection) -> AsyncGenerator[Item]:
    job = feed.job
    # Just after a job was replaced, the pods of its earlier run are still there.
    first = job.status.attempt + 1 if job.status and outcome.is_about_to_rerun(job) else 0
    try:
        async with aclosing(follow_feed(client, feed, selection)) as items:
            async for item in items:
                if isinstance(item, GpuJob):
                    yield JobEvent("Changed", item)
                elif first and isinstance(item, list):
                    yield [line for line in item if line.source.attempt >= first]
                else:
                    yield item
    except JobNotFound:
        yield JobEvent("Deleted", job)
