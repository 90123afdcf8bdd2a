"""The changes to each job and to its pods, from a few watches however many the jobs are."""

from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from typing import Any, NamedTuple

from gpujob.api.job import Job
from gpujob.api.types.resource import GpuJob
from gpujob.kube import Client
from gpujob.runtime import Changed, Deleted, ListComplete, Listed, ListStarted
from gpujob.runtime.events import Event
from gpujob.sdk.jobs.reading import MOST_NAMES, Target, batches, changes, read_job
from gpujob.sdk.live import RawObject, SharedInformer
from gpujob.sdk.logs.pods import LoggingPod, read_logging_pod, watch_pods
from gpujob.sdk.streams import Splitter


class Feed(NamedTuple):
    """One job's share of the watches."""

    job: GpuJob
    pods: AsyncGenerator[Event[LoggingPod]]
    versions: AsyncGenerator[GpuJob | Target]
    """A `Target` says that the job is gone."""


@asynccontextmanager
async def feeds(client: Client, jobs: Sequence[GpuJob]) -> AsyncIterator[list[Feed]]:
    """A feed for each job, in their order. The watches end with the block."""
    found: dict[str, Feed] = {}
    async with AsyncExitStack() as running:
        for batch in batches(jobs):
            if len(batch) == 1:
                found[batch[0].uid] = Feed(
                    batch[0], aiter(watch_pods(client, batch)), changes(client, batch)
                )
                continue
            versions = Splitter(changes(client, batch), _uids(batch), lambda job: [job.uid])
            await running.enter_async_context(versions)
            for start in range(0, len(batch), MOST_NAMES):  # More would watch other jobs' pods.
                some = batch[start : start + MOST_NAMES]
                pods = Splitter(aiter(watch_pods(client, some)), _uids(some), _owners)
                await running.enter_async_context(pods)
                found |= {j.uid: Feed(j, pods.part(j.uid), versions.part(j.uid)) for j in some}
        yield [found[job.uid] for job in jobs]


def _uids(jobs: Sequence[GpuJob]) -> list[str]:
    return [job.uid for job in jobs]


def _owners(event: Event[LoggingPod]) -> Sequence[str] | None:
    return event.record.owners if isinstance(event, Listed | Changed | Deleted) else None


def shared_feed(
    job: GpuJob, jobs: SharedInformer[RawObject], pods: SharedInformer[RawObject]
) -> Feed:
    """A feed from watches that run anyway."""
    by_name, target = {job.name: Job(job)}, Target.of(job, job.namespace)

    async def own_pods() -> AsyncGenerator[Event[LoggingPod]]:
        async with aclosing(pods.events()) as events:
            async for event in events:
                if isinstance(event, ListStarted | ListComplete):
                    yield event
                elif job.uid in event.record.owners:
                    pod = read_logging_pod(event.record.data, by_name)
                    kind: Callable[[Any], Event[Any]] = type(event)
                    yield kind(pod)

    async def versions() -> AsyncGenerator[GpuJob | Target]:
        async with aclosing(jobs.events()) as events:
            async for event in events:
                if isinstance(event, Listed | Changed | Deleted) and event.record.uid == job.uid:
                    yield target if isinstance(event, Deleted) else read_job(event.record.data)

    return Feed(job, own_pods(), versions())
