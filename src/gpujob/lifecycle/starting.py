"""Deadlines for pods that have a node and do not start, while their gang holds its GPUs."""

import re
from dataclasses import replace

from msgspec import structs

from gpujob.api.pods.record import PULL_ERRORS, STILL_CREATING, Pod, PodReason
from gpujob.api.reasons.cause import CauseReason
from gpujob.api.types.policies import Event
from gpujob.api.types.status import NEVER_STARTED, Phase
from gpujob.lifecycle import blame, policies
from gpujob.lifecycle.incidents import Incident
from gpujob.lifecycle.status_draft import StatusDraft
from gpujob.lifecycle.task_state import TaskState

CANNOT_START = "CannotStart"
_SLOW_PULL = "SlowPull"
_MISTAKES = {
    "ErrImageNeverPull",
    "InvalidImageName",
    "CreateContainerConfigError",
    "CreateContainerError",
    "FailedMount",
}
_NO_SUCH_IMAGE = re.compile("not found|manifest unknown|no match for platform", re.IGNORECASE)
_NO_ACCESS = re.compile("unauthorized|denied|forbidden|basic auth credentials", re.IGNORECASE)


def check_start(draft: StatusDraft, state: TaskState) -> None:
    """Fail the job, or move a pod, if one of the task's placed pods is stuck starting."""
    pods = state.open_pods()
    stuck = [pod for pod in pods if pod.is_starting or pod.waiting]
    # If another pod of the task has run, nothing is wrong with the image or the template, and the
    # node may be at fault.
    has_run = bool(stuck and (state.succeeded or any(pod.is_busy for pod in pods)))
    for pod in stuck:
        if not (draft.phase.is_active and state.is_open(pod.index)):
            continue
        why = pod.waiting or PodReason(STILL_CREATING, "its containers were never created")
        incident = Incident(Event.POD_EVICTED, state, pod.index, why, draft.now)
        if _is_mistake(draft, incident, has_run=has_run):
            if draft.timers.expired(
                CANNOT_START, state.name, pod.index, draft.timings.cannot_start
            ):
                _fail(draft, incident)
        elif _is_overdue(draft, incident, pod, has_run=has_run):
            _move_or_fail(draft, incident, pod, has_run=has_run)


def _is_mistake(draft: StatusDraft, incident: Incident, *, has_run: bool) -> bool:
    """Whether the pod is stuck for a reason that no other node or wait would mend."""
    why = incident.cause
    if why.reason not in PULL_ERRORS:
        return why.reason in _MISTAKES
    # Between tries, older kubelets say only that they are backing off.
    known = draft.timers.is_stored(CANNOT_START, incident.task_state.name, incident.index)
    no_access = _NO_ACCESS.search(why.message) and not has_run
    return bool(known or no_access or _NO_SUCH_IMAGE.search(why.message))


def _is_overdue(draft: StatusDraft, incident: Incident, pod: Pod, *, has_run: bool) -> bool:
    state, timings = incident.task_state, draft.timings
    if policies.find_policy(draft.job, state.spec, Event.POD_PENDING):
        return False  # The user has said how long to wait.
    if incident.cause.reason in PULL_ERRORS:
        # One error stays in the pod's status for as long as the next pull takes.
        patience = timings.pull_on_one_node if has_run else timings.slow_start
        return draft.timers.expired(_SLOW_PULL, state.name, pod.index, patience)
    # Every pod passes through this state, so its deadline must cost no status write.
    since = pod.placed or pod.created
    return incident.cause.reason == STILL_CREATING and draft.has_come(since + timings.slow_start)


def _move_or_fail(draft: StatusDraft, incident: Incident, pod: Pod, *, has_run: bool) -> None:
    """Replace the pod on another node if its peers did start, and otherwise fail the job."""
    why = structs.replace(incident.cause, reason=NEVER_STARTED, diagnosis=NEVER_STARTED)
    moved = replace(incident, cause=why, by_cluster=True, bad_node=pod.node)
    if has_run and not blame.keeps_happening(draft, moved):
        policies.on_disruption(draft, moved)
    else:
        _fail(draft, incident)


def _fail(draft: StatusDraft, incident: Incident) -> None:
    """Fail the job at once, since no retry would mend what keeps the pod from starting."""
    draft.record(incident.as_failure(draft))
    cause = structs.replace(incident.as_cause(draft), reason=CauseReason.CANNOT_START)
    draft.stop(Phase.FAILED, structs.replace(cause, detail=incident.cause.message))
