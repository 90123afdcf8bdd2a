"""What jobs have cost, in GPU time."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import UTC, datetime

from gpujob.api.job import Job
from gpujob.api.pod import Pod
from gpujob.api.resource import GpuJob
from gpujob.kube import Client
from gpujob.sdk.insight import reads
from gpujob.sdk.insight.findings import Result
from gpujob.sdk.insight.reports.gpu_time import GpuTime, gpu_time
from gpujob.sdk.insight.reports.timeline import phase_began


class UsageRow(Result, frozen=True):
    key: tuple[str, ...]
    """One value for each of `Usage.by`. A label that the jobs lack is empty."""
    jobs: int
    gpu_time: GpuTime


class Usage(Result, frozen=True):
    by: tuple[str, ...]
    rows: tuple[UsageRow, ...]
    """The costliest first."""

    @property
    def total(self) -> GpuTime:
        return sum((row.gpu_time for row in self.rows), GpuTime())


async def sum_usage(
    client: Client,
    *,
    by: str = "job",
    namespace: str | None = None,
    all_namespaces: bool = False,
    selector: str | None = None,
    since: datetime | None = None,
) -> Usage:
    """Sums the jobs that still exist. `by` is `job`, `namespace` or `label:KEY`.

    With `since`, those that had stopped before then are left out. The others count whole.
    """
    _grouping(by)  # A mistake should not wait for the reads.
    scope = reads.scope(client, namespace, all_namespaces)
    jobs = await reads.jobs(client, scope, selector)
    if since:
        jobs = [job for job in jobs if not _had_stopped(job, since)]
    any_open = any(job.status and job.status.gpus and job.status.phase.is_active for job in jobs)
    return usage_of(
        jobs, await reads.pods(client, scope) if any_open else [], by, datetime.now(UTC)
    )


def usage_of(jobs: Sequence[GpuJob], pods: list[Pod] | None, by: str, now: datetime) -> Usage:
    columns, key_of = _grouping(by)
    own = reads.by_job(jobs, pods)
    groups = defaultdict(list)
    for job in jobs:
        groups[key_of(job)].append(gpu_time(Job(job), own[job.uid], now))
    rows = (UsageRow(key, len(times), sum(times, GpuTime())) for key, times in groups.items())
    return Usage(columns, tuple(sorted(rows, key=lambda row: (-row.gpu_time.total, row.key))))


def _had_stopped(job: GpuJob, time: datetime) -> bool:
    stopped = phase_began(job) if job.status and not job.status.phase.is_active else None
    return stopped is not None and stopped < time


def _grouping(by: str) -> tuple[tuple[str, ...], Callable[[GpuJob], tuple[str, ...]]]:
    match by.partition(":"):
        case ("job", "", _):
            return ("namespace", "job"), lambda job: (job.namespace, job.name)
        case ("namespace", "", _):
            return ("namespace",), lambda job: (job.namespace,)
        case ("label", ":", key) if key:
            return (by,), lambda job: (job.metadata.labels.get(key, ""),)
    raise ValueError(f"{by!r} is not job, namespace or label:KEY")
