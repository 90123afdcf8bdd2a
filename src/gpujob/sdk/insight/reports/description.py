"""The report of `describe`: one job in full."""

from collections.abc import AsyncGenerator, Sequence
from datetime import UTC, datetime

from msgspec.structs import replace

from gpujob.api.job import Job
from gpujob.api.pods.record import Pod
from gpujob.api.types.resource import GpuJob
from gpujob.api.types.status import CAN_NOTIFY
from gpujob.gang import CONDITION_TYPES
from gpujob.kube import Client
from gpujob.sdk.insight import reads
from gpujob.sdk.insight.findings import Result
from gpujob.sdk.insight.reports.gpu_time import GpuTime, gpu_time, live_gpu_time
from gpujob.sdk.insight.reports.ranks import TaskRanks, ranks
from gpujob.sdk.insight.reports.timeline import Span, spans
from gpujob.sdk.jobs.reading import batches

_WARNINGS = {*CONDITION_TYPES, CAN_NOTIFY} - {"AtomicPlacement"}


class Description(Result, frozen=True):
    job: GpuJob
    time: datetime
    attempts: tuple[Span, ...]
    ranks: tuple[TaskRanks, ...]
    nodes: tuple[str, ...]
    gpu_time: GpuTime
    warnings: tuple[str, ...] = ()
    """What the job asks for and does not get."""


async def describe_all(client: Client, jobs: Sequence[GpuJob]) -> AsyncGenerator[Description]:
    """Describe jobs that have just been read, with few lists however many they are."""
    batch_of = {job.uid: batch for batch in batches(jobs) for job in batch}
    pods: dict[str, list[Pod] | None] = {}
    for job in jobs:
        if job.uid not in pods:
            pods |= await reads.pods_by_job(client, batch_of[job.uid])
        yield await describe(client, job, pods[job.uid])


async def describe(client: Client, stored: GpuJob, pods: Sequence[Pod] | None) -> Description:
    now = datetime.now(UTC)
    time = await live_gpu_time(client, Job(stored), pods, now)
    return replace(description_of(stored, pods, now), gpu_time=time)


def description_of(stored: GpuJob, pods: Sequence[Pod] | None, now: datetime) -> Description:
    job = Job(stored)
    nodes = tuple(sorted({pod.node for pod in pods or () if pod.node and not pod.has_ended}))
    time = gpu_time(job, pods, now)
    conditions = stored.status.conditions if stored.status else ()
    warnings = tuple(c.message for c in conditions if c.type in _WARNINGS)
    return Description(stored, now, spans(stored, now), ranks(job, pods), nodes, time, warnings)
