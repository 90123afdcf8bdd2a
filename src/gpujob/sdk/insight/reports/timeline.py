"""When each of a job's attempts waited, ran and ended."""

from datetime import datetime
from enum import StrEnum

from gpujob.api.facts.hold import current_hold
from gpujob.api.facts.phases import attempt_start, stop_time
from gpujob.api.reasons.cause import SUCCESSES, loses_work
from gpujob.api.types.resource import GpuJob
from gpujob.api.types.status import Phase
from gpujob.sdk.insight.findings import Result


class Outcome(StrEnum):
    OPEN = "open"
    """It is going on, may be resumed, or was stopped on purpose."""
    SUCCEEDED = "succeeded"
    LOST = "lost"


class Span(Result, frozen=True):
    """One attempt: queued from `start` to `running`, and running from there to `end`."""

    attempt: int
    start: datetime
    running: datetime | None
    end: datetime
    outcome: Outcome
    reason: str
    """What ended it, such as OOMKilled or Suspended. Empty while it goes on."""
    held: datetime | None = None
    """When it failed, if its pods were then held until `end`."""
    snapshot: str = ""
    """The digest of the code that it ran."""


def spans(job: GpuJob, now: datetime) -> tuple[Span, ...]:
    if not (status := job.status):
        return ()
    causes = {failure.attempt: failure for failure in status.failures}

    def reason(attempt: int, event: str) -> str:
        """What ended an attempt: its first cause if known, which says more than the event."""
        if not (cause := causes.get(attempt)) or event not in ("PodFailed", "PodEvicted"):
            return event
        error = cause.exception.partition(":")[0].rpartition(".")[2] or f"exit {cause.exit_code}"
        return error if cause.reason == "Error" and cause.exit_code else cause.reason

    earlier = [
        Span(
            past.attempt,
            past.start_time,
            past.running_time,
            past.end_time,
            _outcome(past.reason),
            reason(past.attempt, past.reason),
            past.held_time,
            past.snapshot,
        )
        for past in status.attempts
    ]
    end = stop_time(status) or now
    is_decided = status.phase.is_final or status.phase is Phase.HELD
    outcome = _outcome(status.reason) if is_decided else Outcome.OPEN
    current = Span(
        status.attempt,
        attempt_start(job, status, end),
        status.running_time,
        end,
        Outcome.SUCCEEDED if status.phase is Phase.SUCCEEDED else outcome,
        "" if status.phase.is_active else reason(status.attempt, status.reason),
        status.hold.since if status.hold else None,
        status.snapshot,
    )
    return *earlier, current


def _outcome(reason: str) -> Outcome:
    if reason in SUCCESSES:
        return Outcome.SUCCEEDED
    return Outcome.LOST if loses_work(reason) else Outcome.OPEN


def phase_began(job: GpuJob, now: datetime) -> datetime | None:
    """When the job entered its phase, or None if the status does not record that."""
    if not (status := job.status):
        return job.metadata.creation_timestamp
    if status.phase is Phase.RUNNING:
        return status.running_time
    if status.phase.is_active:
        return None if status.running_time else attempt_start(job, status, now)
    return hold.since if (hold := current_hold(status)) else stop_time(status)
