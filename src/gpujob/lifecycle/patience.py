"""How long a restart in place waits for its supervisors, before it gives their pods up.

Only the time in which the controller has listened to the hub counts against a supervisor.
"""

from datetime import datetime, timedelta

from gpujob.api.reasons.cause import CauseReason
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
    """Whether every pod has had time to reach the hub, with twice the hub's time for `setup`."""
    answered, start = draft.observed.supervisors.first_answer, _all_run_since(draft)
    if not (draft.job.spec.setup and answered and start):
        return _have_all_run_for(draft, draft.timings.connection)
    return draft.has_come(start + 2 * max(answered - start, timedelta()) + draft.timings.connection)


def has_waited_for_connections(draft: StatusDraft) -> bool:
    """Whether the controller has listened to the hub for long enough in this attempt."""
    began = draft.status.attempts[-1].end_time
    if is_mended(draft):  # Pods may still be pulling their image, or be in `setup`.
        return draft.has_come(began + draft.timings.slow_start)
    since = draft.observed.supervisors.listening_since or draft.now
    return draft.has_come(max(since, began) + draft.timings.late_connection)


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


def _have_all_run_for(draft: StatusDraft, patience: timedelta) -> bool:
    """Whether all pods have run that long, or far longer if a new one may still be in `setup`."""
    if not (start := _all_run_since(draft)):
        return False
    if draft.job.spec.setup and not all(p.order and p.order.since for p in draft.open_pods()):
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
    return max(listening, *(pod.running_since or pod.created for pod in pods)) + grace
