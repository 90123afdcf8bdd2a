"""How long a restart in place waits for its supervisors, before it gives their pods up.

Only the time in which the controller has listened to the hub counts against a supervisor.
"""

from datetime import datetime, timedelta

from gpujob.api.facts.setup import has_setup
from gpujob.api.facts.supervision import hub_among
from gpujob.api.pods.record import Pod
from gpujob.api.reasons.cause import CauseReason
from gpujob.lifecycle import hub
from gpujob.lifecycle.status_draft import StatusDraft

# A kubelet misses a change that comes while it is rewriting the volume, until its next sync a
# minute later. Any further change wakes it.
_REPEAT_AFTER = (timedelta(seconds=5), timedelta(seconds=25))


def is_mended(draft: StatusDraft) -> bool:
    """Whether the user has mended the job, and would rather wait for a pod than lose it."""
    status = draft.status
    # The status' own reason is cleared once the job is Pending again.
    return status.reason == CauseReason.NEW_CODE or any(
        past.held_time or past.reason == CauseReason.NEW_CODE for past in status.attempts[-1:]
    )


def should_all_have_joined(draft: StatusDraft) -> bool:
    """Whether every pod of the attempt has had time to get through `setup` and reach the hub."""
    start, for_setup = _all_run_since(draft), _time_for_setup(draft)
    if start and for_setup is not None:
        return draft.has_come(start + for_setup + draft.timings.connection)
    return _have_all_run_for(draft, draft.timings.connection)


def has_waited_for_connections(draft: StatusDraft) -> bool:
    """Whether the pods that stay have had time to reach the hub for the first time."""
    began, timings = draft.status.attempts[-1].end_time, draft.timings
    listening = draft.observed.supervisors.listening_since or draft.now
    if is_mended(draft):
        if draft.has_come(began + timings.slow_start):
            return True
        # A pod that is still pulling its image, or may be in `setup`, has not tried yet.
        for_setup = _time_for_setup(draft)
        if for_setup is None or any(pod.phase == "Pending" for pod in draft.kept):
            return False
        to_join = for_setup + (timings.slow_setup if has_setup(draft.job) else timings.connection)
        if not draft.has_come(max(listening, _last_start(draft.kept)) + to_join):
            return False
    return draft.has_come(max(listening, began) + timings.late_connection)


def has_waited_to_gather(draft: StatusDraft) -> bool:
    """Whether the ranks should have begun. With new code, each pod must first get every part."""
    code, timings = draft.job.spec.code, draft.timings
    parts = code.parts if code and is_mended(draft) else 1
    longest = max(timings.slow_start, timings.supervisors)
    return _have_all_run_for(draft, min(timings.supervisors * parts, longest))


def repeats_due(draft: StatusDraft) -> int:
    """How often the order to run should have been given again by now."""
    start = draft.is_gathering and _all_run_since(draft)
    return sum(draft.has_come(start + wait) for wait in _REPEAT_AFTER) if start else 0


def _time_for_setup(draft: StatusDraft) -> timedelta | None:
    """Twice what `setup` took in the hub's pod, or None while that may still be in it."""
    heard = draft.observed.supervisors
    if not has_setup(draft.job):
        return timedelta()
    if not (heard.first_answer and heard.listening_since):
        return None
    # Allow for the pod's age too. A controller that began to listen later knows only that `setup`
    # took no longer than that.
    pod = hub_among(draft.job, hub.elected(draft), draft.pods)
    age = heard.first_answer - _last_start([pod]) if pod else timedelta()
    at_most = min(2 * age, draft.timings.slow_start)
    return max(2 * (heard.first_answer - heard.listening_since), at_most, timedelta())


def _have_all_run_for(draft: StatusDraft, patience: timedelta) -> bool:
    """Whether all pods have run that long, or far longer if a new one may still be in `setup`."""
    if not (start := _all_run_since(draft)):
        return False
    if has_setup(draft.job) and not all(p.order and p.order.since for p in draft.open_pods()):
        patience = draft.timings.slow_start
    return draft.has_come(start + patience)


def _all_run_since(draft: StatusDraft) -> datetime | None:
    """Since when every pod has run, past its time to save, while the controller has listened."""
    listening, pods = draft.observed.supervisors.listening_since, draft.open_pods()
    if not (listening and pods and len(pods) == draft.job.replicas):
        return None
    if any(pod.phase != "Running" for pod in pods):
        return None
    grace = timedelta(seconds=max(pod.order.grace if pod.order else 0 for pod in pods))
    return max(listening, _last_start(pods)) + grace


def _last_start(pods: list[Pod]) -> datetime:
    return max(pod.running_since or pod.created for pod in pods)
