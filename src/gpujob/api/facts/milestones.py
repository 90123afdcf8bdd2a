"""The moments of a job's life that are worth a record in the history, and a message."""

from enum import StrEnum
from typing import NamedTuple

from gpujob.api.model import fingerprint
from gpujob.api.types.resource import GpuJob
from gpujob.api.types.status import Phase

_RESTARTS_WORTH_A_MESSAGE = 3


class Happening(StrEnum):
    """The `event` of a message."""

    ENDED = "Ended"
    HELD = "Held"
    KEEPS_FAILING = "KeepsFailing"


class Milestone(NamedTuple):
    happening: Happening
    id: str
    """The same whenever it is worked out, and by whichever controller."""


def has_ended(job: GpuJob) -> bool:
    """Whether its status says that it has finished or was aborted. A suspension is no ending."""
    phase = job.status.phase if job.status else Phase.PENDING
    return phase.is_final or (phase is Phase.ABORTED and not job.suspended)


def latest_milestone(job: GpuJob) -> Milestone | None:
    """The milestone that the job's status stands at, if any.

    A job with `notify` keeps failing at its 3rd restart, and again at the 6th, 12th and so on.
    """
    if not (status := job.status):
        return None
    if has_ended(job) or status.phase is Phase.HELD:
        happening = Happening.ENDED if has_ended(job) else Happening.HELD
        return Milestone(happening, fingerprint([job.uid, status.attempt, status.phase]))
    doublings = (status.restarts // _RESTARTS_WORTH_A_MESSAGE).bit_length()
    if job.spec.notify and status.phase.is_active and doublings:
        return Milestone(
            Happening.KEEPS_FAILING, fingerprint([job.uid, status.revision, doublings])
        )
    return None
