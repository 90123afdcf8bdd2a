"""What jobs have cost, in GPU time."""

from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime

from gpujob.api.job import Job
from gpujob.api.names import JOB_LABEL, USER_ANNOTATION
from gpujob.api.pods.record import Pod
from gpujob.api.types.resource import GpuJob
from gpujob.kube import Client, Forbidden
from gpujob.sdk.insight import reads
from gpujob.sdk.insight.findings import Result
from gpujob.sdk.insight.reports.gpu_time import GpuTime, gpu_time
from gpujob.sdk.insight.reports.timeline import phase_began
from gpujob.sdk.jobs import history, listing
from gpujob.sdk.jobs.reading import GPUJOBS, Scope, decode_job, needing_the_crd, pod_scope
from gpujob.sdk.warn import warn

NO_HISTORY = "deleted jobs are not counted, since you may not read the ConfigMaps with the history"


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
    scope: Scope,
    by: str,
    since: datetime | None,
    on_part: Callable[[Usage], object] | None,
) -> Usage:
    """Sums the jobs, and the records of deleted ones.

    With `since`, those that had stopped before then are left out. The others count whole.
    During a long list, `on_part` now and then gets the sums of the jobs read so far.
    """
    columns, key_of = _grouping(by)
    settled: list[UsageRow] = []  # A job that holds nothing need not be kept.
    active: list[GpuJob] = []

    def total(pods: list[Pod] | None) -> Usage:
        return _summed(columns, [*settled, *usage_of(active, pods, by, datetime.now(UTC)).rows])

    def settle(job: GpuJob) -> None:
        if not (since and had_stopped(job, since)):
            settled.append(UsageRow(key_of(job), 1, gpu_time(Job(job), [], datetime.now(UTC))))

    existing: set[str] = set()
    due = listing.FIRST_PART
    with needing_the_crd():
        async for job in reads.each(
            client, GPUJOBS, decode_job, scope.namespace, labels=scope.labels
        ):
            if job.status and job.status.gpus and job.status.phase.is_active:
                active.append(job)
            else:
                settle(job)
            existing.add(job.uid)
            if len(existing) == due and on_part:
                on_part(total(None))
                due *= 2  # So that all the parts together cost no more than the whole.
    try:
        async for records in history.deleted_jobs(client, scope, existing, since):
            for record in records:
                settle(record)
            if on_part and len(settled) >= due:
                on_part(total(None))
                due *= 2
    except Forbidden:
        warn(NO_HISTORY)
    if not active:
        return total([])
    where, labels = pod_scope(active) if scope.namespace else (None, JOB_LABEL)
    return total(await reads.labelled_pods(client, where, labels))


def usage_of(jobs: Sequence[GpuJob], pods: list[Pod] | None, by: str, now: datetime) -> Usage:
    columns, key_of = _grouping(by)
    own = reads.by_job(jobs, pods)
    return _summed(
        columns, (UsageRow(key_of(j), 1, gpu_time(Job(j), own[j.uid], now)) for j in jobs)
    )


def _summed(columns: tuple[str, ...], rows: Iterable[UsageRow]) -> Usage:
    sums: dict[tuple[str, ...], UsageRow] = {}
    for row in rows:
        if known := sums.get(row.key):
            row = UsageRow(row.key, known.jobs + row.jobs, known.gpu_time + row.gpu_time)
        sums[row.key] = row
    return Usage(columns, tuple(sorted(sums.values(), key=lambda r: (-r.gpu_time.total, r.key))))


def had_stopped(job: GpuJob, time: datetime) -> bool:
    stopped = phase_began(job) if job.status and not job.status.phase.is_active else None
    return stopped is not None and stopped < time


def _grouping(by: str) -> tuple[tuple[str, ...], Callable[[GpuJob], tuple[str, ...]]]:
    match by.partition(":"):
        case ("job", "", _):
            return ("namespace", "job"), lambda job: (job.namespace, job.name)
        case ("namespace", "", _):
            return ("namespace",), lambda job: (job.namespace,)
        case ("user", "", _):
            return ("user",), lambda job: (job.metadata.annotations.get(USER_ANNOTATION, ""),)
        case ("label", ":", key) if key:
            return (by,), lambda job: (job.metadata.labels.get(key, ""),)
    raise ValueError(f"{by!r} is not job, namespace, user or label:KEY")
