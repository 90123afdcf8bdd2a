"""What a held job costs, how it goes on, and which jobs cannot be held."""

from datetime import datetime

from gpujob.api.facts.supervision import ruled_out
from gpujob.api.job import Job
from gpujob.api.types.recovery import LASTING_FALLBACKS, Fallback, Hold, InPlace
from gpujob.api.types.resource import GpuJob
from gpujob.api.types.status import Phase, Status


def why_no_hold(job: Job, in_place: InPlace | None) -> Fallback | None:
    """What keeps every restart of a job with `mode: InPlace` from being in place."""
    if in_place and in_place.fallback in LASTING_FALLBACKS:
        return Fallback(in_place.fallback)
    return ruled_out(job)


def current_hold(status: Status | None) -> Hold | None:
    """The hold of a job that is Held now. `status.hold` stays after a hold has ended."""
    return status.hold if status and status.phase is Phase.HELD else None


def held_gpu_seconds(status: Status, now: datetime) -> int:
    """The GPU-seconds of a held job's pods that `gpuSeconds` lacks so far."""
    if not (hold := current_hold(status)):
        return 0
    counted = status.gpu_seconds.counted_until if status.gpu_seconds else None
    start = max(hold.since, counted or hold.since)
    return round(hold.gpus * max(0, (now - start).total_seconds()))


def restart_arguments(job: GpuJob) -> str:
    """What follows `gpujob` in the command that makes a held job go on."""
    return f"restart {job.name}" + (" --code ." if job.spec.code else "")
