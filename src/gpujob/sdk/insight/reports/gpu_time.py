"""The GPU time that a job has held, up to this moment."""

from collections.abc import Sequence
from datetime import datetime

from gpujob.api.job import Job
from gpujob.api.pods.record import Pod
from gpujob.api.types.status import GpuSeconds, Status
from gpujob.api.units import parse_indexes
from gpujob.sdk.insight.findings import Result


class GpuTime(Result, frozen=True):
    """In GPU-seconds. An attempt's time is useful until a fault ends the attempt."""

    useful: int = 0
    lost: int = 0

    @property
    def total(self) -> int:
        return self.useful + self.lost

    def __add__(self, other: "GpuTime") -> "GpuTime":
        return GpuTime(self.useful + other.useful, self.lost + other.lost)


def gpu_time(job: Job, pods: Sequence[Pod] | None, now: datetime) -> GpuTime:
    """`pods` are those of the current attempt. Without them, its time is estimated."""
    if not (status := job.stored.status):
        return GpuTime()
    ended = status.gpu_seconds or GpuSeconds(0, 0)
    going_on = 0.0
    if status.phase.is_active:
        going_on = _estimate(job, status, now) if pods is None else _held(job, status, pods, now)
    return GpuTime(ended.total - ended.lost + round(going_on), ended.lost)


def _held(job: Job, status: Status, pods: Sequence[Pod], now: datetime) -> float:
    counted = {
        t.name: parse_indexes(f"{t.succeeded_indexes},{t.failed_indexes},{t.replacing_indexes}")
        for t in status.tasks
    }
    return sum(
        job.gpus_per_pod[pod.task]
        * _seconds(pod.started, pod.ended if pod.has_ended else None, now)
        for pod in pods
        if pod.index < job.tasks[pod.task].replicas and pod.index not in counted.get(pod.task, ())
    )


def _estimate(job: Job, status: Status, now: datetime) -> float:
    gpus = sum(task.running * job.gpus_per_pod.get(task.name, 0) for task in status.tasks)
    return gpus * _seconds(status.running_time, None, now)


def _seconds(start: datetime | None, end: datetime | None, now: datetime) -> float:
    return max(0.0, ((end or now) - start).total_seconds()) if start else 0.0
