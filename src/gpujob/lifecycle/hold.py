"""`recovery.holdOnFailure`: keeps the pods of a job that has no retry left, for new code.

The attempt is over, exactly as if the job had failed, and the status has the cause that it would
fail with. Only its pods are not stopped. Their supervisors end the ranks, and wait.
"""

from msgspec.structs import replace

from gpujob.api.facts.hold import why_no_hold
from gpujob.api.facts.supervision import asks_for_in_place
from gpujob.api.pods.record import Pod
from gpujob.api.reasons.cause import Cause
from gpujob.api.reasons.messages import describe_no_hold
from gpujob.api.types.recovery import Fallback, Hold, Order, Recovery
from gpujob.api.types.status import Phase
from gpujob.inpod.supervisor.protocol import KEEP
from gpujob.lifecycle.plan import Announcement
from gpujob.lifecycle.status_draft import StatusDraft


def hold_or_fail(draft: StatusDraft, cause: Cause) -> None:
    """End the attempt of a job that has no retry left."""
    recovery = draft.job.spec.recovery
    if not (recovery and recovery.hold and asks_for_in_place(draft.job)):
        draft.stop(Phase.FAILED, cause)
    elif reason := _why_not(draft):
        draft.stop(Phase.FAILED, cause)
        draft.events.append(Announcement("Warning", "NotHeld", describe_no_hold(reason)))
    else:
        draft.stop(Phase.HELD, cause)
        draft.update(hold=Hold(draft.second, draft.second))  # `settle` works out its end.


def settle(draft: StatusDraft) -> None:
    """Move the pods to `draft.held`, or fail the job if its time is up or no pod is left."""
    if not (draft.phase is Phase.HELD and (hold := draft.status.hold) and draft.status.cause):
        return
    # `activeDeadlineSeconds` may be edited meanwhile.
    ends = [hold.since + (draft.job.spec.recovery or Recovery()).hold, draft.deadline]
    draft.update(hold=(hold := replace(hold, until=min(filter(None, ends)))))
    pods = [pod for pod in draft.pods if _can_stay(draft, pod)]
    if not pods or draft.has_come(hold.until):
        draft.stop(Phase.FAILED, draft.status.cause)
        return
    draft.hold_pods(pods)
    gpus = round(sum(draft.job.gpus_held[pod.task] for pod in pods if pod.started))
    if gpus != hold.gpus:
        draft.count_held_time()
        draft.update(hold=replace(hold, gpus=gpus))


def orders(draft: StatusDraft) -> list[tuple[Pod, Order]]:
    """The orders that the held pods lack. Naming the next attempt is what ends this one's ranks."""
    in_place, attempt = draft.status.in_place, draft.status.attempt + 1
    hub = in_place.hub if in_place else None
    return [
        (pod, replace(old, attempt=attempt, step=KEEP, gather=(), grace=0, hub=hub))
        for pod in draft.held
        if (old := pod.order) and (old.attempt, old.step, old.hub) != (attempt, KEEP, hub)
    ]


def _why_not(draft: StatusDraft) -> Fallback | None:
    """Why a restart would replace every pod, so that to hold them would only waste their GPUs."""
    if reason := why_no_hold(draft.job, draft.status.in_place):
        return reason
    if draft.observed.placement.places_anew:
        return Fallback.SCHEDULER
    return None if any(_can_stay(draft, pod) for pod in draft.pods) else Fallback.CONTAINER_ENDED


def _can_stay(draft: StatusDraft, pod: Pod) -> bool:
    """Whether a pod can be kept through a hold: it is supervised, has a rank and is not ending.

    One that has yet to start stays too: a typo kills the first rank before the last is up.
    """
    task = draft.job.tasks.get(pod.task)
    if not (pod.order and task and 0 <= pod.index < task.replicas) or pod.spare:
        return False
    has_ended = (pod.has_ended or pod.failure or pod.finished) and not pod.awaits_order
    return not (has_ended or pod.deleted or pod.fenced or pod.told_to_stop)
