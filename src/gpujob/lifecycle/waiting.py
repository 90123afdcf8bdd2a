"""The one reason that a job's status gives for waiting."""

from collections.abc import Iterator

from msgspec.structs import replace

from gpujob.api.facts.phases import ONCE_PODS_STOP
from gpujob.api.pods.record import PULL_ERRORS, STILL_CREATING, Pod, PodReason
from gpujob.api.reasons.waiting import Waiting, WaitReason
from gpujob.api.types.status import Phase
from gpujob.capacity.scheduler_message import parse_scheduler_message
from gpujob.lifecycle import creation, dependencies, sequencing
from gpujob.lifecycle.status_draft import StatusDraft


def why_waiting(draft: StatusDraft, overdue: list[Pod], namesake: str | None) -> Waiting | None:
    if draft.phase is Phase.RESTARTING or draft.phase in ONCE_PODS_STOP:
        return _pods_or_backoff(draft, overdue)
    if draft.phase is Phase.HELD and (recovery := draft.job.spec.recovery):
        return Waiting(WaitReason.HELD, timeout=recovery.hold_on_failure or "")
    return next(_reasons(draft, namesake), None) if draft.phase.is_active else None


def _pods_or_backoff(draft: StatusDraft, overdue: list[Pod]) -> Waiting:
    if overdue:
        pod = overdue[0]
        node = pod.node if pod.grace_seconds else ""
        return Waiting(WaitReason.STUCK_TERMINATING, pod=pod.name, node=node)
    if (backoff := draft.status.backoff) and creation.is_backing_off(draft):
        wait = draft.timings.backoff(backoff.failures).total_seconds()
        return Waiting(WaitReason.BACKOFF, timeout=f"{wait:g}s")
    in_place = draft.kept and not creation.pods_in_the_way(draft)
    return Waiting(WaitReason.GATHERING if in_place else WaitReason.STOPPING)


def _reasons(draft: StatusDraft, namesake: str | None) -> Iterator[Waiting]:
    """Every reason for which an active job waits, the most telling first."""
    states, placement = draft.task_states.values(), draft.observed.placement
    if draft.observed.obstacle:
        yield draft.observed.obstacle.waiting
    if among_jobs := sequencing.why_it_waits(draft):
        yield among_jobs
    if namesake:
        yield Waiting(WaitReason.EARLIER_JOB, "Pod", namesake)
    if placement.hold and any(len(state.created) < state.replicas for state in states):
        yield placement.hold
    if draft.delayed_action:
        yield draft.delayed_action
    if not draft.job.replicas:
        yield Waiting(WaitReason.SCALED_TO_ZERO)

    pods = draft.open_pods()
    yield from (_stuck_container(draft, pod, pod.waiting) for pod in pods if pod.waiting)
    half_failed = (pod for pod in pods if pod.failure and pod.is_busy)
    yield from (Waiting(WaitReason.CONTAINER_FAILED, pod=pod.name) for pod in half_failed)
    yield from _unplaced(pods, placement.waiting)
    if draft.phase is Phase.PENDING and (pending := [p for p in pods if p.phase == "Pending"]):
        yield Waiting(WaitReason.STARTING if all(p.node for p in pending) else WaitReason.PLACING)
    yield from _missing_pods(draft)
    if draft.is_gathering:
        yield Waiting(WaitReason.GATHERING)
    if (size := draft.job.replicas) < (full_size := draft.job.spec.total_replicas):
        yield Waiting(WaitReason.SHRUNK, gang_size=size, limit=full_size)


def _unplaced(pods: list[Pod], of_group: Waiting | None) -> Iterator[Waiting]:
    """What is said of the whole group, with the scheduler's words for one pod if they add to it."""
    for pod in pods:
        if pod.unplaced:
            words = pod.unplaced.message or pod.unplaced.reason
            if not of_group or (pod.is_refused and words not in of_group.detail):
                waiting = of_group or Waiting(WaitReason.UNSCHEDULABLE)
                yield replace(waiting, pod=pod.name, scheduler=parse_scheduler_message(words))
    if of_group and any(pod.phase == "Pending" and not pod.node for pod in pods):
        if of_group.reason == WaitReason.GROUP_UNSCHEDULABLE:
            of_group = replace(of_group, scheduler=parse_scheduler_message(of_group.detail))
        yield of_group


def _stuck_container(draft: StatusDraft, pod: Pod, why: PodReason) -> Waiting:
    if why.reason == "CrashLoopBackOff":
        return Waiting(WaitReason.CRASH_LOOP, pod=pod.name)
    if why.reason == "FailedMount" and (missing := draft.observed.missing_mounts.get(pod.task)):
        return replace(missing, pod=pod.name)
    waiting = Waiting(WaitReason.CANNOT_START, pod=pod.name, pod_reason=why.reason)
    if why.reason in PULL_ERRORS:
        waiting = Waiting(WaitReason.IMAGE_PULL, pod=pod.name)
    # The kubelet alternates between wordings of one problem. The first seen stays.
    before = draft.status.waiting
    alternates = why.reason in (*PULL_ERRORS, STILL_CREATING)
    if before and alternates and replace(before, detail="") == waiting:
        return before
    return replace(waiting, detail=why.message)


def _missing_pods(draft: StatusDraft) -> Iterator[Waiting]:
    for state in draft.task_states.values():
        if len(state.created) == state.replicas:
            continue
        if (others := dependencies.awaited(draft, state)) and (rule := state.spec.depends_on):
            yield Waiting(
                WaitReason.DEPENDENCY,
                task=state.name,
                awaited=tuple(others),
                iteration=rule.iteration,
                condition=rule.condition,
            )
        elif any(index not in state.created for index in state.pods):
            yield Waiting(WaitReason.STOPPING, task=state.name)
        elif draft.phase is Phase.PENDING:
            yield Waiting(WaitReason.CREATING)
