"""Which pods to create, and when a gang gives back the ones it has."""

from datetime import timedelta

from gpujob.api.pods.record import Pod
from gpujob.api.quorum import Quorum
from gpujob.api.reasons.cause import Cause, CauseReason
from gpujob.api.reasons.messages import describe_give_back, describe_waiting
from gpujob.api.types.policies import Action
from gpujob.api.types.status import GivenBack, Phase
from gpujob.lifecycle import dependencies
from gpujob.lifecycle.plan import Announcement, Slot
from gpujob.lifecycle.status_draft import StatusDraft
from gpujob.lifecycle.task_state import TaskState

_JUST_CREATED = timedelta(minutes=1)


def apply_obstacle(draft: StatusDraft) -> None:
    """Fail a new job whose spec is wrong, and delete a gang that a refusal keeps incomplete."""
    obstacle, task_states = draft.observed.obstacle, draft.task_states.values()
    if obstacle is None:
        return
    if obstacle.kind == "mistake" and not draft.status.running_time:
        # A job that is already at work keeps its pods, and waits for the edit to be undone.
        detail = describe_waiting(obstacle.waiting)
        draft.stop(Phase.FAILED, Cause(CauseReason.INVALID_SPEC, detail=detail))
    elif obstacle.kind == "refusal" and draft.job.is_gang and is_blocked(draft):
        created = sum(len(task_state.created) for task_state in task_states)
        if created < Quorum.of(draft.job).size and not draft.status.running_time:
            for task_state in task_states:
                draft.replace_pods(task_state, task_state.open)
        for task_state in task_states:
            if _is_half_begun_stage(draft, task_state):
                draft.replace_pods(task_state, task_state.open)


def _is_half_begun_stage(draft: StatusDraft, task_state: TaskState) -> bool:
    """Whether a task that follows another has only some of its pods, and has just begun.

    Such a task is a gang of its own. Older pods are at work, and stay.
    """
    depends_on = task_state.spec.depends_on
    if not depends_on or depends_on.condition != "Succeeded":
        return False
    young = all(draft.now - pod.created < _JUST_CREATED for pod in task_state.open_pods())
    return young and len(task_state.created) < task_state.spec.gang_minimum


def apply_placement(draft: StatusDraft) -> None:
    """Replace the pods that the scheduler has stranded, or that the gang has to give back.

    That happens within the attempt, so finished pods keep their result.
    """
    placement, task_states = draft.observed.placement, draft.task_states.values()
    draft.update(scheduler=placement.scheduler or draft.status.scheduler)
    for pod in placement.stranded:
        if (task_state := draft.task_states.get(pod.task)) and task_state.is_open(pod.index):
            draft.replace_pods(task_state, [pod.index])
    if not placement.give_back:
        return
    pods = draft.open_pods()
    # A failure whose policy has yet to act must not vanish with its pod.
    if not pods or any(pod.failure for pod in pods):
        return
    for task_state in task_states:
        draft.replace_pods(task_state, task_state.open)
    count = (draft.status.given_back.count if draft.status.given_back else 0) + 1
    retry_at = draft.now + draft.timings.after_give_back(count)
    draft.update(given_back=GivenBack(count, retry_at), running_time=None)
    message = describe_give_back(in_the_way=placement.give_back == "InTheWay")
    draft.events.append(Announcement("Normal", "GaveBack", message))


def awaits_placement(draft: StatusDraft) -> bool:
    """Whether new pods must wait: for the scheduler, or for given-back pods to go.

    They might otherwise meet those old pods as their peers.
    """
    leaving = any(task_state.replacing for task_state in draft.task_states.values())
    return bool(draft.observed.placement.hold or (draft.status.given_back and leaving))


def forget_replaced(draft: StatusDraft) -> None:
    """Free each index whose old pod has gone, along with those that restart with it."""
    for task_state in draft.task_states.values():
        staying = task_state.replacing & task_state.pods.keys()
        if not (staying and _restarts_in_groups(draft, task_state)):
            task_state.replacing = staying


def old_pods(draft: StatusDraft) -> list[Pod]:
    """The pods of earlier attempts, but for successes that still count."""
    return [
        pod
        for pod in draft.earlier_pods
        if not (
            pod.phase == "Succeeded"
            and pod.task in draft.task_states
            and pod.index in draft.task_states[pod.task].succeeded
        )
    ]


def pods_in_the_way(draft: StatusDraft) -> list[Pod]:
    """The old pods that the attempt waits for.

    One whose rank has moved to another pod, or has gone, need only have stopped.
    """
    job, pods = draft.job, old_pods(draft)
    if not (pods and draft.status.assignment):
        return pods
    needed = {job.pod_name(t.name, i) for t in job.tasks.values() for i in range(t.replicas)}
    return [pod for pod in pods if pod.name in needed or not _has_stopped(pod)]


def _has_stopped(pod: Pod) -> bool:
    return pod.fenced or pod.has_signed_off or (pod.has_ended and not pod.awaits_order)


def is_backing_off(draft: StatusDraft) -> bool:
    """Whether the wait after quick failures is still going on."""
    backoff = draft.status.backoff
    return bool(backoff and backoff.until and not draft.has_come(backoff.until))


def wanted(draft: StatusDraft) -> list[Slot]:
    """The pods that are missing and that `dependsOn` allows."""
    return [
        Slot(task_state.name, index)
        for task_state in draft.task_states.values()
        if (missing := task_state.missing()) and not dependencies.awaited(draft, task_state)
        for index in missing
    ]


def namesake_in_the_way(draft: StatusDraft, slots: list[Slot]) -> str | None:
    """A pod of a deleted job with this name, which the garbage collector has yet to remove."""
    if len(draft.pods) == len(draft.observed.pods):
        return None
    taken = {pod.name for pod in draft.observed.pods}
    return next((name for slot in slots if (name := draft.job.pod_name(*slot)) in taken), None)


def is_blocked(draft: StatusDraft) -> bool:
    """Whether an obstacle stands and is not yet due for another try."""
    obstacle = draft.observed.obstacle
    return obstacle is not None and not (obstacle.retry_at and draft.has_come(obstacle.retry_at))


def _restarts_in_groups(draft: StatusDraft, task_state: TaskState) -> bool:
    actions = {policy.action for policy in (*task_state.spec.policies, *draft.job.spec.policies)}
    return not actions.isdisjoint({Action.RESTART_TASK, Action.RESTART_PARTITION})
