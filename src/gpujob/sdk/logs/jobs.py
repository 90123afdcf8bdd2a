"""The logs of several jobs as one stream, from a few lists and watches however many they are."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing

from gpujob.api.types.resource import GpuJob
from gpujob.kube import Client
from gpujob.sdk.errors import JobNotFound
from gpujob.sdk.jobs import outcome
from gpujob.sdk.jobs.reading import JobEvent
from gpujob.sdk.logs.feeds import Feed, feeds
from gpujob.sdk.logs.following import follow_feed
from gpujob.sdk.logs.lines import Gap, LogLine, Selection
from gpujob.sdk.logs.pods import list_pods_of
from gpujob.sdk.logs.so_far import read_so_far
from gpujob.sdk.streams import Merger

Item = list[LogLine] | Gap | JobEvent


async def read_all(
    client: Client, jobs: Sequence[GpuJob], selection: Selection
) -> AsyncGenerator[Item]:
    """What each job has printed so far, one job after another, and after each a Listed event."""
    pods = await list_pods_of(client, jobs)
    for job in jobs:
        async with aclosing(read_so_far(client, job, selection, pods[job.uid])) as items:
            async for item in items:
                yield item if isinstance(item, Gap) else [item]
        yield JobEvent("Listed", job)


async def follow_all(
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
