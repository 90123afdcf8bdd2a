"""What jobs have cost, in GPU time."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, date, datetime, time, timedelta
from itertools import accumulate, pairwise
from typing import NamedTuple

from msgspec.structs import astuple, replace

from gpujob.api.facts.phases import seconds_run, stop_time
from gpujob.api.job import Job
from gpujob.api.names import JOB_LABEL, USER_ANNOTATION
from gpujob.api.pods.record import Pod
from gpujob.api.types.resource import GpuJob
from gpujob.kube import Client, Forbidden
from gpujob.sdk.insight import reads
from gpujob.sdk.insight.findings import Result
from gpujob.sdk.insight.formatting import HOUR
from gpujob.sdk.insight.reports.gpu_time import GpuTime, gpu_time
from gpujob.sdk.insight.reports.timeline import spans
from gpujob.sdk.jobs import history, listing
from gpujob.sdk.jobs.reading import GPUJOBS, Scope, decode_job, needing_the_crd, pod_scope
from gpujob.sdk.warn import warn

NO_HISTORY = "deleted jobs are not counted, since you may not read the ConfigMaps with the history"

_PARTS = ("useful", "lost", "spare", "startup", "repeated", "recovery", "hangs", "unknown", "held")
_BY_DAY = ("day",)


class UsageRow(Result, frozen=True):
    key: tuple[str, ...]
    """One value for each of `Usage.by`. A label that the jobs lack is empty."""
    jobs: int
    gpu_time: GpuTime


class Usage(Result, frozen=True):
    by: tuple[str, ...]
    rows: tuple[UsageRow, ...]
    """The costliest first, or by day the latest."""

    @property
    def total(self) -> GpuTime:
        return _sum(row.gpu_time for row in self.rows)

    @property
    def jobs(self) -> int | None:
        """How many were counted. None by day, where one job may be in several rows."""
        return None if self.by == _BY_DAY else sum(row.jobs for row in self.rows)

    @property
    def decimals(self) -> int:
        """How many to show of each row's hours, so that a trial of a few seconds is not zero."""
        largest = max((row.gpu_time.total for row in self.rows), default=0)
        return 1 if largest >= 10 * HOUR else 4 if largest < HOUR / 10 else 2

    @property
    def columns(self) -> tuple[str, ...]:
        """The keys of `records`."""
        return *self.by, "jobs", "gpuHours", *(f"{part}GpuHours" for part in _PARTS)

    def records(self) -> list[dict[str, str | int | float]]:
        """The rows in hours, as `-o json` prints them."""

        def values(row: UsageRow) -> tuple[str | int | float, ...]:
            seconds = row.gpu_time.total, *(getattr(row.gpu_time, part) for part in _PARTS)
            return *row.key, row.jobs, *(round(each / HOUR, 4) for each in seconds)

        return [dict(zip(self.columns, values(row), strict=True)) for row in self.rows]


class Account(NamedTuple):
    """All that the sums need of one job."""

    namespace: str
    name: str
    user: str
    labels: dict[str, str]
    gpu_time: GpuTime
    stopped: datetime | None
    days: tuple[tuple[date, float], ...]
    """How many seconds it ran on each day, by this machine's clock."""


def account_of(job: GpuJob, pods: Sequence[Pod] | None, now: datetime) -> Account:
    """Cut a job down to its account.

    `pods` are those of the job's current attempt, or None if they are unknown.
    """
    spent = gpu_time(Job(job), pods, now)
    return Account(
        job.namespace,
        job.name,
        job.metadata.annotations.get(USER_ANNOTATION, ""),
        job.metadata.labels,
        spent,
        stop_time(job.status) if job.status and not job.status.phase.keeps_pods else None,
        _days_run(job, now) if spent.total else (),
    )


def is_settled(job: GpuJob) -> bool:
    """Whether the job holds no GPUs, so that its account changes only when the job does."""
    return not (job.status and job.status.gpus and job.status.phase.keeps_pods)


async def sum_usage(
    client: Client,
    scope: Scope,
    by: str,
    since: datetime | None,
    on_part: Callable[[Usage], object] | None,
) -> Usage:
    """Sums the jobs, and the records of deleted ones.

    During a long list, `on_part` now and then gets the sums of the jobs read so far.
    """
    _grouping(by)  # A mistake in it is better raised before the list.
    settled: list[Account] = []
    active: list[GpuJob] = []

    def total(pods: list[Pod] | None) -> Usage:
        return summed([*settled, *accounts_of(active, pods, datetime.now(UTC))], by, since)

    def settle(job: GpuJob) -> None:
        settled.append(account_of(job, [], datetime.now(UTC)))

    existing: set[str] = set()
    due = listing.FIRST_PART
    with needing_the_crd():
        async for job in reads.each(
            client, GPUJOBS, decode_job, scope.namespace, labels=scope.labels
        ):
            if is_settled(job):
                settle(job)
            else:
                active.append(job)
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


def accounts_of(jobs: Sequence[GpuJob], pods: list[Pod] | None, now: datetime) -> list[Account]:
    own = reads.by_job(jobs, pods)
    return [account_of(job, own[job.uid], now) for job in jobs]


def summed(accounts: Iterable[Account], by: str, since: datetime | None = None) -> Usage:
    """Add up the accounts' GPU time, in one row for each value of `by`.

    With `since`, the jobs that had stopped by then are left out, and the others count whole. By
    day, it is the days before that one which are left out.
    """
    columns, shares_of = _grouping(by)
    first_day = since.astimezone().date() if since and columns == _BY_DAY else None
    since = _midnight(first_day) if first_day else since
    shares: dict[tuple[str, ...], list[GpuTime]] = defaultdict(list)
    for account in accounts:
        if not (since and account.stopped and account.stopped < since):
            for key, share in shares_of(account):
                shares[key].append(share)
    rows = [UsageRow(key, len(times), _sum(times)) for key, times in shares.items()]
    if columns == _BY_DAY:
        rows = [row for row in rows if row.key[0] >= str(first_day or "")]
        return Usage(columns, tuple(sorted(rows, key=lambda row: row.key, reverse=True)))
    return Usage(columns, tuple(sorted(rows, key=lambda row: (-row.gpu_time.total, row.key))))


_Shares = Iterable[tuple[tuple[str, ...], GpuTime]]


def _grouping(by: str) -> tuple[tuple[str, ...], Callable[[Account], _Shares]]:
    """The key's columns, and a function that gives the rows which a job adds to."""
    match by.partition(":"):
        case ("job", "", _):
            return ("namespace", "job"), lambda job: [((job.namespace, job.name), job.gpu_time)]
        case ("namespace", "", _):
            return ("namespace",), lambda job: [((job.namespace,), job.gpu_time)]
        case ("user", "", _):
            return ("user",), lambda job: [((job.user,), job.gpu_time)]
        case ("day", "", _):
            return _BY_DAY, _daily_shares
        case ("label", ":", key) if key:
            return (by,), lambda job: [((job.labels.get(key, ""),), job.gpu_time)]
    raise ValueError(f"{by!r} is not job, namespace, user, day or label:KEY")


def _daily_shares(account: Account) -> _Shares:
    """Each day gets a share of every part, by how long the job ran on it. No second is lost."""
    if len(account.days) < 2:
        return [((str(day),), account.gpu_time) for day, _ in account.days]
    ends = [0.0, *accumulate(seconds for _, seconds in account.days)]

    def between(start: float, end: float) -> GpuTime:
        whole = astuple(account.gpu_time)
        share = GpuTime(*(round(n * end / ends[-1]) - round(n * start / ends[-1]) for n in whole))
        return replace(share, lost=sum(part.seconds for part in share.parts if part.is_lost))

    days = zip(account.days, pairwise(ends), strict=True)
    return [((str(day),), between(*stretch)) for (day, _), stretch in days]


def _days_run(job: GpuJob, now: datetime) -> tuple[tuple[date, float], ...]:
    attempts, days = spans(job, now), defaultdict[date, float](float)
    ran = [(each.running, each.held or each.end) for each in attempts if each.running]
    for start, end in ran:
        for day, seconds in _split_at_midnights(start, end):
            days[day] += seconds
    created, first = job.metadata.creation_timestamp, attempts[0]
    if job.status and created and first.attempt:
        # A status keeps only the latest attempts. The others ran at some time before those.
        ended = ran[:-1] if job.status.phase.is_active and job.status.running_time else ran
        earlier = seconds_run(job.status) - sum((b - a).total_seconds() for a, b in ended)
        for day, seconds in _split_at_midnights(created, first.start) if earlier > 0 else ():
            days[day] += earlier * seconds / (first.start - created).total_seconds()
    return tuple(sorted(days.items())) or ((attempts[-1].end.astimezone().date(), 1),)


def _split_at_midnights(start: datetime, end: datetime) -> Iterator[tuple[date, float]]:
    day = start.astimezone().date()
    while start < end:
        until = min(end, _midnight(day + timedelta(days=1)))
        yield day, (until - start).total_seconds()
        start, day = until, day + timedelta(days=1)


def _midnight(day: date) -> datetime:
    return datetime.combine(day, time()).astimezone()


def _sum(times: Iterable[GpuTime]) -> GpuTime:
    return GpuTime(*map(sum, zip(*map(astuple, times), strict=True)))
