"""`after` and `concurrency`: whether it is a job's turn.

The status records that it is, in a write of its own. Only a stored turn allows pods, so the order
holds across a restart of the controller, and outlives the jobs that were waited for.
"""

from gpujob.api.names import KIND
from gpujob.api.reasons.cause import Cause, CauseReason
from gpujob.api.reasons.waiting import Waiting, WaitReason
from gpujob.api.types.resource import GpuJob
from gpujob.api.types.sequence import After
from gpujob.api.types.status import Phase, Status
from gpujob.lifecycle.status_draft import StatusDraft


def awaited(job: GpuJob, status: Status | None) -> list[After]:
    """A run that has begun waits for nothing more, even if `after` is edited."""
    if not job.spec.after or (status and status.start_time):
        return []
    done = status.predecessors_done if status else ()
    return [after for after in job.spec.after if after.job not in done]


def is_held(job: GpuJob) -> bool:
    """By its stored status."""
    lacks_turn = job.spec.concurrency and not (job.status and job.status.has_turn)
    return bool(lacks_turn or awaited(job, job.status))


def holds_back(draft: StatusDraft) -> bool:
    """A new run waits from the pass that starts it, when the stored status is the last run's."""
    return is_held(draft.job.stored) or bool(awaited(draft.job.stored, draft.status))


def is_in_line(job: GpuJob) -> bool:
    """Whether a turn is all that it waits for."""
    wants_pods = not job.status or job.status.phase.is_active
    gone = job.spec.suspend or job.metadata.deletion_timestamp
    return wants_pods and not gone and is_held(job) and not awaited(job, job.status)


def note_predecessors(draft: StatusDraft) -> None:
    for after in awaited(draft.job.stored, draft.status) if draft.phase.is_active else ():
        other = draft.observed.predecessors.get(after.job)
        status = other.status if other else None
        # An edit may revive a finished job, so a status that has not seen it says nothing.
        if not (other and status and status.observed_generation >= other.metadata.generation):
            continue
        if status.phase is Phase.SUCCEEDED or (
            status.phase.is_final and after.condition == "Finished"
        ):
            draft.update(predecessors_done=(*draft.status.predecessors_done, after.job))
        elif status.phase.is_final:
            cause = Cause(CauseReason.PREDECESSOR_FAILED, job=after.job, detail=status.message)
            draft.stop(Phase.FAILED, cause)
            break


def settle_turn(draft: StatusDraft) -> None:
    """A turn lasts from before the first pod until the last has stopped."""
    if not draft.job.spec.concurrency:
        draft.update(has_turn=False)
        return
    is_ready = draft.phase.is_active and not awaited(draft.job.stored, draft.status)
    keeps = is_ready and (draft.status.has_turn or draft.observed.is_next)
    draft.update(has_turn=keeps or any(not pod.has_ended for pod in draft.pods))


def why_held(draft: StatusDraft) -> Waiting | None:
    job, observed = draft.job, draft.observed
    if waits := awaited(job.stored, draft.status):
        if observed.cycle:
            return Waiting(WaitReason.PREDECESSOR_CYCLE, awaited=observed.cycle)
        after = min(waits, key=lambda after: after.job in observed.predecessors)
        exists = after.job in observed.predecessors
        reason = WaitReason.PREDECESSOR if exists else WaitReason.PREDECESSOR_MISSING
        return Waiting(reason, KIND, after.job, condition=after.condition)
    if (concurrency := job.spec.concurrency) and not draft.status.has_turn:
        return Waiting(WaitReason.CONCURRENCY, name=concurrency.group, limit=concurrency.limit)
    return None
