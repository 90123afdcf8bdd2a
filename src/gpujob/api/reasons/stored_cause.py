"""The cause of a status that has none: an earlier release wrote it, or an older CRD pruned it."""

from gpujob.api.reasons.cause import (
    MAX_DISRUPTIONS,
    MAX_RETRY,
    TOO_MANY_DISRUPTIONS,
    Cause,
    CauseReason,
)
from gpujob.api.types.policies import Action, Event
from gpujob.api.types.status import Phase, Status

_ACTIONS = {
    Phase.RESTARTING: Action.RESTART_JOB,
    Phase.ABORTING: Action.ABORT_JOB,
    Phase.ABORTED: Action.ABORT_JOB,
    Phase.TERMINATING: Action.TERMINATE_JOB,
    Phase.TERMINATED: Action.TERMINATE_JOB,
    Phase.COMPLETING: Action.COMPLETE_JOB,
    Phase.SUCCEEDED: Action.COMPLETE_JOB,
}
RECORDED_AS_FAILURES = {*Event, CauseReason.CANNOT_START, CauseReason.DEACTIVATED} - {
    Event.TASK_COMPLETED
}
"""The causes that also leave an entry in `status.failures`."""


def cause_of(status: Status) -> Cause | None:
    """The stored cause, or one made from `reason`, the phase and the last failure."""
    if status.cause or not status.reason:
        return status.cause
    reason, exhausted, limit = status.reason, "", 0
    if reason == TOO_MANY_DISRUPTIONS:
        reason, exhausted, limit = CauseReason.POD_EVICTED, MAX_DISRUPTIONS, status.disruption_count
    elif status.phase is Phase.FAILED and reason in set(Event):
        exhausted, limit = MAX_RETRY, status.retry_count
    action = _ACTIONS.get(status.phase, "")
    if action is Action.RESTART_JOB and any(task.replacing_indexes for task in status.tasks):
        action = Action.RESTART_POD
    if reason not in RECORDED_AS_FAILURES or not status.failures:
        return Cause(reason, action=action, exhausted=exhausted, limit=limit)
    last = status.failures[-1]
    return Cause(
        reason,
        last.attempt,
        action,
        pod=last.pod,
        pod_reason=last.reason,
        exit_code=last.exit_code,
        node=last.node,
        exhausted=exhausted,
        limit=limit,
    )
