"""Which pod holds each rank in an attempt, for a job with spares or `minReplicas`.

The assignment is made in the write that starts an attempt, and never changes within one. Each pod
that stays keeps its rank, and warm spares fill the gaps. If gaps remain and the job may shrink, its
last pods move into them. Otherwise they get new pods. A job that has shrunk grows back through
spares too: it keeps one more for each pod that it lacks.
"""

from datetime import timedelta

from gpujob.api.pods.record import Pod
from gpujob.api.reasons.cause import Cause, CauseReason
from gpujob.api.types.spares import Assignment, MovedRank
from gpujob.lifecycle import spares
from gpujob.lifecycle.plan import Slot
from gpujob.lifecycle.status_draft import StatusDraft
from gpujob.lifecycle.timers import WHOLE_TASK

_MOST_MOVED = 256  # The status lists each. Beyond that, lost ranks get new pods.
_LOOK_AGAIN = timedelta(seconds=2)


def assign(draft: StatusDraft, staying: list[Pod]) -> None:
    """Store the assignment of an attempt that has just been started, and that keeps these pods."""
    if not spares.can_move_ranks(draft):
        reset(draft)
        return
    # A job that was just scaled does not shrink. Its user wants the new pods, and not a restart at
    # the old size.
    holders, gaps = _fill(draft, staying, may_shrink=not _was_scaled(draft))
    names = {slot: pod.name for slot, pod in holders.items()}
    taken, unused = set(names.values()), spares.unused_names(draft)
    for slot in gaps:
        if draft.job.own_pod_name(*slot) in taken:  # That pod now holds another rank.
            names[slot] = next(unused)
    moved = tuple(
        MovedRank(*slot, name)
        for slot, name in sorted(names.items())
        if name != draft.job.own_pod_name(*slot)
    )
    size = len(holders) + len(gaps)
    assignment = Assignment(size if size < draft.job.spec.total_replicas else None, moved)
    draft.assign(None if assignment == Assignment() else assignment)


def reset(draft: StatusDraft) -> None:
    """Give the job its full size, with each rank in the pod of its own name."""
    if draft.status.assignment:
        draft.assign(None)


def reconsider(draft: StatusDraft, staying: list[Pod]) -> None:
    """Start a new attempt if another assignment lets a waiting job begin, or a small one grow."""
    states = draft.task_states.values()
    if not (draft.job.stored.status and spares.can_move_ranks(draft)):
        return
    pods = draft.open_pods()
    # A new attempt would repeat finished work, or hide a failure whose policy has yet to act.
    if any(state.succeeded for state in states) or any(p.failure or p.finished for p in pods):
        return
    started = [*staying, *(pod for pod in pods if pod.is_busy)]
    if draft.status.running_time:
        reason, size = CauseReason.GROWN, _size_to_grow_to(draft, started)
    else:
        reason, size = CauseReason.REASSIGNED, _size_to_begin_with(draft, started, pods, staying)
    if size:
        cause = Cause(reason, pods=size)
        draft.start_attempt(cause)
        draft.announce("Normal", reason, cause)


def _size_to_begin_with(
    draft: StatusDraft, started: list[Pod], pods: list[Pod], staying: list[Pod]
) -> int:
    """The size at which an attempt that waits for pods could begin without them, if it is time."""
    if len(started) == draft.job.replicas:
        return 0
    holders, gaps = _fill(draft, started, may_shrink=True)
    if gaps:
        return 0
    if staying and not (_was_scaled(draft) and len(holders) < draft.job.replicas):
        return len(holders)  # Another pod was lost in the middle of the restart.
    if (draft.observed.supervisors.joined or 0) < len(started):
        draft.wake_times.append(draft.now + _LOOK_AGAIN)  # Some are still in `setup`.
        return 0
    if len(holders) >= draft.job.replicas:
        return len(holders)
    pending = [pod for pod in pods if pod.phase == "Pending"]
    is_all_asked_for = len(pods) == draft.job.replicas or draft.observed.obstacle
    if is_all_asked_for and all(pod.is_refused for pod in pending):
        is_due = _has_lasted(draft, "NoRoom", draft.timings.no_room)
    else:
        is_due = _has_lasted(draft, "Stragglers", draft.timings.stragglers)
    return len(holders) if is_due else 0


def _size_to_grow_to(draft: StatusDraft, running: list[Pod]) -> int:
    """The larger size that the warm spares allow, if it is time for the planned stop."""
    job, timings, since = draft.job, draft.timings, draft.status.running_time
    if not (since and len(running) == job.replicas < job.spec.total_replicas):
        return 0
    holders, gaps = _fill(draft, running, may_shrink=True)
    if gaps or len(holders) <= job.replicas:
        return 0
    growths = sum(
        past.reason == CauseReason.GROWN and draft.now - past.end_time < timings.growth_memory
        for past in draft.status.attempts
    )
    if not draft.has_come(since + timings.before_growth(growths)):
        return 0
    if len(holders) == job.spec.total_replicas:
        return len(holders) if _has_lasted(draft, "AllWarm", timings.all_warm) else 0
    return len(holders) if _has_lasted(draft, "SomeWarm", timings.some_warm) else 0


def _fill(
    draft: StatusDraft, staying: list[Pod], *, may_shrink: bool
) -> tuple[dict[Slot, Pod], list[Slot]]:
    """The pod that each rank can have at once, and the ranks that need a new one."""
    job, pod_hashes = draft.job, draft.observed.supervisors.pod_hashes
    holders = {Slot(pod.task, pod.index): pod for pod in staying}
    sizes = {name: task.replicas for name, task in job.spec_tasks.items()}
    sizes[job.spare_task] = sizes.pop(job.spare_task)  # It comes last, as it is what shrinks.
    slots = [Slot(task, index) for task, size in sizes.items() for index in range(size)]
    room = _MOST_MOVED - sum(pod.name != job.own_pod_name(*slot) for slot, pod in holders.items())

    def is_alike(slot: Slot) -> bool:
        return pod_hashes[slot.task] == pod_hashes[job.spare_task]

    gaps = [slot for slot in slots if slot not in holders]
    warm = spares.warm(draft)[: max(0, room)]
    holders.update(zip(filter(is_alike, gaps), warm, strict=False))
    gaps = [slot for slot in gaps if slot not in holders]

    size = len(holders)
    inner_gaps = [slot for slot in slots[:size] if slot not in holders]
    can_shrink = size >= job.min_replicas and all(map(is_alike, inner_gaps))
    if not (may_shrink and can_shrink and len(inner_gaps) <= max(0, room - len(warm))):
        return holders, gaps
    last_pods = [holders.pop(slot) for slot in slots[size:] if slot in holders]
    return holders | dict(zip(inner_gaps, last_pods, strict=True)), []


def _was_scaled(draft: StatusDraft) -> bool:
    return draft.status.attempts[-1].reason == CauseReason.SCALED


def _has_lasted(draft: StatusDraft, cause: str, delay: timedelta) -> bool:
    return draft.timers.expired(cause, draft.job.spare_task, WHOLE_TASK, delay)
