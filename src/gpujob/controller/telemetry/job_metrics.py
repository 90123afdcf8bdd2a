"""Metrics about jobs, read from their stored status and so never ahead of it."""

from collections import Counter as Tally
from collections.abc import Iterable, Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram
from prometheus_client.core import GaugeMetricFamily

from gpujob.api.types.gpu_seconds import GpuSeconds
from gpujob.api.types.resource import GpuJob
from gpujob.api.types.status import Phase, Status

_WAIT_BUCKETS = (1, 5, 15, 60, 300, 900, 3600, 4 * 3600, 12 * 3600, 24 * 3600, 72 * 3600)
_NEW = Status(Phase.PENDING, 0, 0, 0, 0, 0)

# A reason can be any word that a kubelet or a runtime chose, so only these become labels.
_CAUSES = {
    "job": ("Error", "OOMKilled", "Evicted", "Stalled", "CrashLoop", "PendingTooLong", "Other"),
    "cluster": ("Evicted", "Preempted", "NodeLost", "Deleted", "Rejected", "Other"),
    "user": ("Requested",),
}


_OUTCOMES = {
    "useful": "useful",
    **dict.fromkeys(("repeated", "recovery", "hangs"), "lost"),
    **dict.fromkeys(("startup", "spare", "held", "unknown"), "other"),
}


class JobCounters:
    def __init__(self, registry: CollectorRegistry) -> None:
        self._waits = Histogram(
            "gpujob_job_wait_seconds",
            "Time from a job's creation, or from a restart, until it ran.",
            ["kind", "attempt"],
            buckets=_WAIT_BUCKETS,
            registry=registry,
        )
        self._restarts = Counter(
            "gpujob_job_restarts_total",
            "Restarts of a job or of some of its pods, by who brought them about and how.",
            ["kind", "source", "cause"],
            registry=registry,
        )
        self._gpu_seconds = Counter(
            "gpujob_gpu_seconds_total",
            "GPU time by where it went, counted when its attempt has ended.",
            ["kind", "outcome", "part"],
            registry=registry,
        )

    def declare(self, kind: str) -> None:
        """Start every series at zero: `rate` misses the increase with which one first appears."""
        for attempt in ("first", "later"):
            self._waits.labels(kind, attempt)
        for source, causes in _CAUSES.items():
            for cause in causes:
                self._restarts.labels(kind, source, cause)
        for part, outcome in _OUTCOMES.items():
            self._gpu_seconds.labels(kind, outcome, part)

    def count(self, kind: str, old: GpuJob | None, new: GpuJob) -> None:
        """Count what happened between two versions of a job."""
        before = (old.status if old and old.uid == new.uid else None) or _NEW
        after = new.status or _NEW
        if (waited := _wait_that_ended(new, before, after)) is not None:
            self._waits.labels(kind, "later" if after.attempt else "first").observe(waited)
        for source, cause, times in _restarts(before, after):
            self._restarts.labels(kind, source, cause).inc(times)
        earlier = _gpu_seconds(before)
        for part, seconds in _gpu_seconds(after).items():
            if seconds > earlier[part]:
                self._gpu_seconds.labels(kind, _OUTCOMES[part], part).inc(seconds - earlier[part])


def job_gauges(jobs: dict[str, Iterable[GpuJob]]) -> Iterator[GaugeMetricFamily]:
    labels = ["kind", "phase"]
    counts = GaugeMetricFamily("gpujob_jobs", "Jobs, by phase.", labels=labels)
    gpus = GaugeMetricFamily("gpujob_job_gpus", "GPUs that those jobs ask for.", labels=labels)
    for kind, of_kind in jobs.items():
        jobs_in, gpus_in = Tally[Phase](), Tally[Phase]()
        for status in (job.status or _NEW for job in of_kind):
            jobs_in[status.phase] += 1
            gpus_in[status.phase] += status.gpus
        for phase in Phase:
            counts.add_metric([kind, phase.value], jobs_in[phase])
            gpus.add_metric([kind, phase.value], gpus_in[phase])
    yield counts
    yield gpus


def _wait_that_ended(job: GpuJob, before: Status, after: Status) -> float | None:
    """The seconds that the job waited, if it began to run between these two statuses."""
    if not after.running_time or (before.running_time and before.attempt == after.attempt):
        return None
    starts = [job.metadata.creation_timestamp]
    if after.attempt:  # Time spent suspended is no wait.
        starts += [after.start_time, *(ended.end_time for ended in after.attempts[-1:])]
    since = max(filter(None, starts), default=after.running_time)
    return max(0.0, (after.running_time - since).total_seconds())


def _restarts(before: Status, after: Status) -> Iterator[tuple[str, str, int]]:
    charged = {
        "job": max(0, after.retry_count - before.retry_count),
        "cluster": max(0, after.disruption_count - before.disruption_count),
    }
    reasons = [failure.reason for failure in after.failures if failure not in before.failures]
    for source, times in charged.items():
        if times:
            known = (reason for reason in reversed(reasons) if reason in _CAUSES[source])
            yield source, next(known, "Other"), times
    # Only a user starts an attempt that is charged to neither count.
    if (asked_for := after.attempt - before.attempt - sum(charged.values())) > 0:
        yield "user", "Requested", asked_for


def _gpu_seconds(status: Status) -> dict[str, int]:
    time = status.gpu_seconds or GpuSeconds(0, 0)
    parts = {part: getattr(time, part) for part in _OUTCOMES if part != "unknown"}
    to_come = time.undecided + sum(ended.seconds for ended in time.unsplit)
    to_come += 0 if status.phase.is_final else time.stepless  # It may yet prove to be start-up.
    return parts | {"unknown": time.total - to_come - sum(parts.values())}
