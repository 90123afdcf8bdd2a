"""Which phase a job enters next: after an action, a suspension, or its pods' end."""

from gpujob.api.job import Job
from gpujob.api.types.policies import Action, Request
from gpujob.api.types.resource import GpuJob
from gpujob.api.types.spec import Spec
from gpujob.api.types.status import SUSPENDED, Phase, Status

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
    return Phase.ABORTING if spec.suspend and phase.is_active else None


def after_request(spec: Spec, phase: Phase, action: Action) -> Phase | None:
    """The phase that a user's request leads to, or None if it is ignored."""
    return None if action is Action.RESUME_JOB and spec.suspend else ON_ACTION[phase].get(action)


def pending_request(spec: Spec, status: Status | None) -> Request | None:
    """The request that the controller has yet to carry out."""
    handled = status.last_request_id if status else ""
    return spec.request if spec.request and spec.request.id != handled else None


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
