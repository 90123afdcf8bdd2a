"""The GPU time that a job has held, up to this moment."""

from collections.abc import Sequence
from datetime import datetime
from functools import partial
from operator import add

from msgspec.structs import astuple, replace

from gpujob.api.facts.gpu_time import as_ended, find_steps, gpu_seconds, likely_loggers, with_split
from gpujob.api.facts.hold import held_gpu_seconds
from gpujob.api.facts.spares import spare_gpu_seconds
from gpujob.api.job import Job
from gpujob.api.pods.record import Pod
from gpujob.api.types.gpu_seconds import GpuSeconds
from gpujob.api.types.status import Status
from gpujob.api.units import parse_indexes
from gpujob.kube import Client
from gpujob.kube.log_ends import read_both_ends
from gpujob.sdk.insight.findings import Result

_WORTH_SAVING_MORE = 0.05
# In the order in which they are drawn, each with its name and whether it counts as lost.
_PARTS = {
    "startup": ("start-up", False),
    "useful": ("steps that counted", False),
    "repeated": ("steps done again", True),
    "recovery": ("recovery", True),
    "hangs": ("hangs", True),
    "spare": ("idle spares", False),
    "held": ("held for new code", False),
    "unknown": ("unknown", False),
}


class TimePart(Result, frozen=True):
    key: str
    """Its field in `GpuTime`."""
    name: str
    is_lost: bool
    seconds: int


class GpuTime(Result, frozen=True):
    """GPU-seconds, by where they went."""

    useful: int = 0
    """Steps that counted."""
    lost: int = 0
    """The sum of `repeated`, `recovery` and `hangs`."""
    spare: int = 0
    """Held by spares that had no rank."""
    startup: int = 0
    repeated: int = 0
    recovery: int = 0
    hangs: int = 0
    unknown: int = 0
    """Time of attempts that go on or whose logs show no steps, and the time after a last step."""
    held: int = 0
    """While a failed attempt's pods waited for a restart."""

    @property
    def total(self) -> int:
        return self.useful + self.lost + self.spare + self.startup + self.unknown + self.held

    @property
    def parts(self) -> list[TimePart]:
        """The parts that are not empty. Together they are the total."""
        every = (TimePart(key, *words, getattr(self, key)) for key, words in _PARTS.items())
        return [part for part in every if part.seconds > 0]

    @property
    def advice(self) -> str:
        """How to lose less, if that is worth saying."""
        if not self.repeated or (share := self.repeated / self.total) < _WORTH_SAVING_MORE:
            return ""
        return (
            f"Saving a checkpoint twice as often would win back about {share / 2:.0%}, "
            "less the time that saving takes."
        )

    def __add__(self, other: "GpuTime") -> "GpuTime":
        return GpuTime(*map(add, astuple(self), astuple(other)))


def gpu_time(job: Job, pods: Sequence[Pod] | None, now: datetime) -> GpuTime:
    """What the status has counted, plus what the current attempt's `pods` hold.

    With None for `pods`, as when the user may not list them, that part is an estimate.
    """
    return _report(job, _up_to_now(job, pods, now), now)


async def live_gpu_time(
    client: Client, job: Job, pods: Sequence[Pod] | None, now: datetime
) -> GpuTime:
    """As `gpu_time`, but an attempt that goes on is split too, by reading its log."""
    time, status = _up_to_now(job, pods, now), job.stored.status
    if status and pods and time.undecided and not time.unsplit:
        ended = as_ended(job, status, time.undecided, now, reason="")
        loggers, read = likely_loggers(job, pods, ended), partial(read_both_ends, client)
        time = with_split(time, ended, await find_steps(job, loggers, ended, read))
    return _report(job, time, now)


def _up_to_now(job: Job, pods: Sequence[Pod] | None, now: datetime) -> GpuSeconds:
    status, held = job.stored.status, 0.0
    if status and status.phase.is_active and pods is None:
        held = sum(t.running * gpu_seconds(job, status, t.name, None, now) for t in status.tasks)
    elif status and status.phase.is_active and pods:
        held = sum(gpu_seconds(job, status, p.task, p, now) for p in _uncounted(job, status, pods))
    time = (status and status.gpu_seconds) or GpuSeconds(0, 0)
    return replace(time, total=time.total + round(held), undecided=time.undecided + round(held))


def _report(job: Job, time: GpuSeconds, now: datetime) -> GpuTime:
    """Make the report from the stored seconds, with the spares' and a hold's time up to `now`.

    The stored `lost` is not used: an earlier release wrote whole attempts off there.
    """
    lost = time.repeated, time.recovery, time.hangs
    unknown = time.total - time.useful - time.spare - time.startup - time.held - sum(lost)
    spare, held = time.spare, time.held
    if status := job.stored.status:
        spare += spare_gpu_seconds(job, status, now)
        held += held_gpu_seconds(status, now)
    return GpuTime(time.useful, sum(lost), spare, time.startup, *lost, unknown, held)


def _uncounted(job: Job, status: Status, pods: Sequence[Pod]) -> list[Pod]:
    """The pods whose time the controller has yet to add to the status."""
    counted = {t.name: t.ended_indexes | parse_indexes(t.replacing_indexes) for t in status.tasks}
    return [
        pod
        for pod in pods
        if pod.index < job.tasks[pod.task].replicas and pod.index not in counted.get(pod.task, ())
    ]
