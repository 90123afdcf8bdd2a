"""What jobs have cost, in GPU time."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from datetime import UTC, datetime

from gpujob.api.job import Job
from gpujob.api.pod import Pod
from gpujob.api.resource import GpuJob
from gpujob.kube import Client
from gpujob.sdk.insight import reads
from gpujob.sdk.insight.findings import Result
from gpujob.sdk.insight.reports.gpu_time import GpuTime, gpu_time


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
) -> Usage:
    """Sums the jobs that still exist. `by` is `job`, `namespace` or `label:KEY`."""
    _grouping(by)  # A mistake should not wait for the reads.
    scope = reads.scope(client, namespace, all_namespaces)
    jobs = await reads.jobs(client, scope, selector)
    any_open = any(job.status and job.status.gpus and job.status.phase.is_active for job in jobs)
    return usage_of(
        jobs, await reads.pods(client, scope) if any_open else [], by, datetime.now(UTC)
    )


def usage_of(jobs: Iterable[GpuJob], pods: list[Pod] | None, by: str, now: datetime) -> Usage:
    columns, key_of = _grouping(by)
    by_owner: dict[str, list[Pod]] = defaultdict(list)
    for pod in pods or ():
        by_owner[pod.owner.uid if pod.owner else ""].append(pod)
    groups = defaultdict(list)
    for job in jobs:
        own = reads.of_this_attempt(job, None if pods is None else by_owner[job.uid])
        groups[key_of(job)].append(gpu_time(Job(job), own, now))
    rows = (UsageRow(key, len(times), sum(times, GpuTime())) for key, times in groups.items())
    return Usage(columns, tuple(sorted(rows, key=lambda row: (-row.gpu_time.total, row.key))))


def _grouping(by: str) -> tuple[tuple[str, ...], Callable[[GpuJob], tuple[str, ...]]]:
    match by.partition(":"):
        case ("job", "", _):
            return ("namespace", "job"), lambda job: (job.namespace, job.name)
        case ("namespace", "", _):
            return ("namespace",), lambda job: (job.namespace,)
        case ("label", ":", key) if key:
            return (by,), lambda job: (job.metadata.labels.get(key, ""),)
    raise ValueError(f"{by!r} is not job, namespace or label:KEY")
