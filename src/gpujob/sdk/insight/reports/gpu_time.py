"""The GPU time that a job has held, up to this moment."""

from collections.abc import Sequence
from datetime import datetime

from gpujob.api.facts.gpu_time import gpu_seconds
from gpujob.api.facts.spares import spare_gpu_seconds
from gpujob.api.job import Job
from gpujob.api.pods.record import Pod
from gpujob.api.types.status import GpuSeconds, Status
from gpujob.api.units import parse_indexes
from gpujob.sdk.insight.findings import Result


class GpuTime(Result, frozen=True):
    """GPU-seconds. An attempt's time counts as useful until a fault ends the attempt."""

    useful: int = 0
    lost: int = 0
    spare: int = 0
    """Held by spares that had no rank."""

    @property
    def total(self) -> int:
        return self.useful + self.lost + self.spare

    def __add__(self, other: "GpuTime") -> "GpuTime":
        return GpuTime(self.useful + other.useful, self.lost + other.lost, self.spare + other.spare)


def gpu_time(job: Job, pods: Sequence[Pod] | None, now: datetime) -> GpuTime:
    """What the status has counted, plus what the current attempt's `pods` hold.

    With None for `pods`, as when the user may not list them, that part is an estimate.
    """
    if not (status := job.stored.status):
        return GpuTime()
    counted, held = status.gpu_seconds or GpuSeconds(0, 0), 0
    if status.phase.is_active and pods is None:
        held = sum(t.running * gpu_seconds(job, status, t.name, None, now) for t in status.tasks)
    elif status.phase.is_active and pods:
        held = sum(gpu_seconds(job, status, p.task, p, now) for p in _uncounted(job, status, pods))
    useful = counted.total - counted.lost - counted.spare + held
    return GpuTime(useful, counted.lost, counted.spare + spare_gpu_seconds(job, status, now))


def _uncounted(job: Job, status: Status, pods: Sequence[Pod]) -> list[Pod]:
    """The pods whose time the controller has yet to add to the status."""
    counted = {
        t.name: parse_indexes(f"{t.succeeded_indexes},{t.failed_indexes},{t.replacing_indexes}")
        for t in status.tasks
    }
    return [
        pod
        for pod in pods
        if pod.index < job.tasks[pod.task].replicas and pod.index not in counted.get(pod.task, ())
    ]
