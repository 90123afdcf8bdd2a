"""Which phase a job is in, which it enters next, and how long it has spent running."""

from datetime import datetime

from gpujob.api.job import Job
from gpujob.api.reasons.cause import CauseReason
from gpujob.api.types.policies import Action, Request
from gpujob.api.types.resource import GpuJob
from gpujob.api.types.spec import Spec
from gpujob.api.types.status import SUSPENDED, Phase, Status

NO_STATUS = Status(Phase.PENDING, 0, 0, 0, 0, 0)
"""Stands in for the status of a job that no controller has seen."""

ABORTED_PHASES = (Phase.ABORTING, Phase.ABORTED)

_ENDINGS = {
    Action.TERMINATE_JOB: Phase.TERMINATING,
    Action.COMPLETE_JOB: Phase.COMPLETING,
}
_WHILE_ACTIVE = {
    Action.RESTART_JOB: Phase.RESTARTING,
    Action.RESTART_TASK: Phase.RESTARTING,
    Action.RESTART_PARTITION: Phase.RESTARTING,
    Action.RESTART_POD: Phase.RESTARTING,
    Action.ABORT_JOB: Phase.ABORTING,
    **_ENDINGS,
}
_WHILE_ABORTED = {Action.RESUME_JOB: Phase.RESTARTING, **_ENDINGS}

ON_ACTION: dict[Phase, dict[Action, Phase]] = {
    Phase.PENDING: _WHILE_ACTIVE,
    Phase.RUNNING: _WHILE_ACTIVE,
    Phase.RESTARTING: _WHILE_ACTIVE,
    Phase.HELD: _WHILE_ACTIVE,
    Phase.ABORTING: _WHILE_ABORTED,
    Phase.ABORTED: _WHILE_ABORTED,
    Phase.TERMINATING: {},
    Phase.COMPLETING: {},
    Phase.TERMINATED: {},
    Phase.SUCCEEDED: {},
    Phase.FAILED: {},
}
"""An action that a phase does not list changes nothing."""

ONCE_PODS_STOP = {
    Phase.ABORTING: Phase.ABORTED,
    Phase.TERMINATING: Phase.TERMINATED,
    Phase.COMPLETING: Phase.SUCCEEDED,
}


def after_suspend(spec: Spec, phase: Phase, reason: str) -> Phase | None:
    """The phase that `spec.suspend` leads to, or None if it has no effect.

    A suspension takes over an abort too, so that unsetting it resumes the job either way.
    """
    if phase in ABORTED_PHASES:
        return phase if spec.suspend else Phase.RESTARTING if reason == SUSPENDED else None
    return Phase.ABORTING if spec.suspend and phase.keeps_pods else None


def after_request(spec: Spec, phase: Phase, action: Action) -> Phase | None:
    """The phase that a user's request leads to, or None if it is ignored."""
    return None if action is Action.RESUME_JOB and spec.suspend else ON_ACTION[phase].get(action)


def pending_request(spec: Spec, status: Status | None) -> Request | None:
    """The request that the controller has yet to carry out."""
    handled = status.last_request_id if status else ""
    return spec.request if spec.request and spec.request.id != handled else None


def current_phase(job: GpuJob) -> Phase | None:
    """The phase, or None until the controller has seen the present spec.

    An edit may revive any job, so an older status says nothing.
    """
    if job.status and job.status.observed_generation >= job.metadata.generation:
        return job.status.phase
    return None


def is_unanswered(job: GpuJob) -> bool:
    """Whether the status is missing or is about an older spec. A deleted job gets no answer."""
    return not current_phase(job) and not job.metadata.deletion_timestamp


def coming_phase(job: GpuJob) -> Phase:
    """The phase once the controller has read the spec, which it may be too busy or down to do."""
    spec, status = job.spec, job.status
    phase = status.phase if status else Phase.PENDING
    if status and status.revision != Job(job).revision:
        phase = Phase.RESTARTING
    phase = after_suspend(spec, phase, status.reason if status else "") or phase
    if request := pending_request(spec, status):
        phase = after_request(spec, phase, Action(request.action)) or phase
    return phase


def first_attempt(job: GpuJob) -> int:
    """The first attempt of this run, so that a replaced job's past is not shown as the new one's.

    A status of an earlier release has only its attempts' reasons to tell by.
    """
    if not (status := job.status):
        return 0
    ends = (CauseReason.EDITED, CauseReason.PODS_SUCCEEDED)
    later = (past.attempt + 1 for past in status.attempts if past.reason in ends)
    return max([status.first_attempt, *later])


def has_run(job: GpuJob) -> bool:
    """Whether a command of this run has started. A short one can end before the job is Running."""
    status, first = job.status or NO_STATUS, first_attempt(job)
    return bool(
        status.running_time
        or any(task.running or task.succeeded for task in status.tasks)
        or any(past.running_time for past in status.attempts if past.attempt >= first)
        or any(f.exit_code is not None for f in status.failures if f.attempt >= first)
    )


def attempt_start(job: GpuJob, status: Status, end: datetime) -> datetime:
    """When the status's attempt began to wait for its pods. It is no later than `end`."""
    ends = [past.end_time for past in status.attempts if past.attempt < status.attempt]
    starts = filter(None, [status.start_time, *ends[-1:]])
    return min(max(starts, default=job.metadata.creation_timestamp or end), end)


def stop_time(status: Status) -> datetime | None:
    """When the job finished, or was aborted or suspended. None in any other phase."""
    if status.phase is not Phase.ABORTED:
        return status.completion_time if status.phase.is_final else None
    return next((c.last_transition_time for c in status.conditions if c.type == "Suspended"), None)


def seconds_run(status: Status) -> int:
    """How long the attempts that have ended ran, without their waits."""
    if status.seconds_run is not None:
        return status.seconds_run
    # Earlier releases did not count this.
    spans = [(past.running_time, past.end_time) for past in status.attempts]
    return sum(
        max(0, int((end - start).total_seconds()))
        for start, end in (*spans, (status.running_time, stop_time(status)))
        if start and end
    )
