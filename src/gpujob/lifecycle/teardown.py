"""Which pods must stop or go, and what to do about those that do not."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from gpujob.api.facts.hooks import grace_period
from gpujob.api.names import KIND
from gpujob.api.pods.record import Pod
from gpujob.api.types.spec import TaskSpec
from gpujob.api.types.status import Status
from gpujob.api.units import seconds
from gpujob.lifecycle import creation
from gpujob.lifecycle.status_draft import StatusDraft
from gpujob.lifecycle.timings import Timings

_STOPPING = "Stopping"
_SECOND_WRITE = timedelta(seconds=5)


def unwanted(draft: StatusDraft) -> list[Pod]:
    """The pods that should not exist, or not run, whether or not that is under way."""
    pods = [
        pod
        for task_state in draft.task_states.values()
        for index, pod in task_state.pods.items()
        if index not in task_state.created
    ]
    if draft.phase.is_active:
        return creation.old_pods(draft) + pods + draft.dismissed
    # Pods that have ended hold no GPU, and their logs are what the user will look for.
    running = [pod for pod in draft.earlier_pods + pods if pod.awaits_order or not pod.has_ended]
    return running + draft.dismissed


def stop_or_delete(draft: StatusDraft) -> tuple[list[Pod], list[Pod]]:
    """The unwanted pods to stop, and those to delete. Either costs one write.

    A job that ends stops its pods and keeps them, for their logs.
    """
    to_stop, to_delete = _half_ended(draft)
    # Keep pods only in a GpuJob that has stopped. A restart needs the pods' names, and Volcano's
    # tools wait for a Volcano Job's pods to go.
    keeps = not draft.phase.is_active and draft.job.stored.kind == KIND
    for pod in unwanted(draft):
        task = draft.job.tasks.get(pod.task)
        can_stay = keeps and (pod.told_to_stop or (pod.has_log and not pod.deleted))
        if can_stay and task and not pod.spare and not _is_out_of_patience(draft, task):
            if not pod.told_to_stop:
                to_stop.append(pod)
        elif not (pod.deleted or (_cannot_confirm_its_end(pod) and draft.phase.is_active)):
            to_delete.append(pod)
    return to_stop, to_delete


def unkillable(draft: StatusDraft) -> list[Pod]:
    """The pods in a restart's way that are fenced, or hold a process that SIGKILL has not ended.

    No kubelet can confirm their end, so they are deleted by force. That is safe, since neither a
    fenced process nor one with SIGKILL pending runs its own code again.
    """
    if not (draft.phase.is_active and any(map(_cannot_confirm_its_end, draft.pods))):
        return []
    stuck = filter(_cannot_confirm_its_end, unwanted(draft))
    return [pod for pod in stuck if not pod.deleted or pod.grace_seconds]


def _cannot_confirm_its_end(pod: Pod) -> bool:
    return pod.fenced or bool(pod.survivor)


def _half_ended(draft: StatusDraft) -> tuple[list[Pod], list[Pod]]:
    """Pods that have a result and still run: those to stop, and those that would not stop."""
    to_stop, to_delete = [], []
    for task_state in draft.task_states.values():
        for index in sorted(task_state.failed | task_state.succeeded):
            pod = task_state.pods.get(index)
            if not pod or pod.has_ended or pod.deleted:
                continue
            patience = _patience(draft, task_state.spec)
            if draft.timers.expired(_STOPPING, task_state.name, index, patience):
                to_delete.append(pod)
            elif pod.is_busy and not pod.told_to_stop:
                to_stop.append(pod)
    return to_stop, to_delete


def _is_out_of_patience(draft: StatusDraft, task: TaskSpec) -> bool:
    return draft.timers.has_run_out(_STOPPING, task.name, _patience(draft, task))


def _patience(draft: StatusDraft, task: TaskSpec) -> timedelta:
    return seconds(grace_period(draft.job, task.name)) + draft.timings.overdue


def suspect_nodes(
    pods: Iterable[Pod], now: datetime, timings: Timings, status: Status | None
) -> set[str]:
    """The nodes that a decision needs to know the health of."""
    return {pod.node for pod in pods if _awaits_kubelet(pod) and _due(pod, timings, status) <= now}


def overdue(draft: StatusDraft) -> list[Pod]:
    """The pods that should have gone by now."""
    pods, status = (pod for pod in draft.pods if pod.deleted), draft.job.stored.status
    late = (pod for pod in pods if draft.has_come(_due(pod, draft.timings, status)))
    return sorted(late, key=lambda pod: pod.name)


def stranded(draft: StatusDraft, overdue_pods: list[Pod]) -> list[Pod]:
    """The overdue pods on lost nodes, whose end no kubelet will ever confirm.

    On a healthy node, an overdue pod may still be at work.
    """
    pods = []
    for pod in filter(_awaits_kubelet, overdue_pods):
        if pod.node in draft.observed.lost_nodes:
            draft.avoid(pod.node)
            pods.append(pod)
        else:
            draft.wake_times.append(draft.now + draft.timings.node_recheck)
    return pods


def half_deleted(draft: StatusDraft) -> list[Pod]:
    """The pods whose deletion has to be repeated.

    A deletion is two writes in the API server. A request that is cut off may make only one.
    """
    return [
        pod
        for pod in draft.pods
        if pod.deleted
        and not (pod.grace_seconds or pod.has_finalizers)
        and draft.has_come(pod.deleted + _SECOND_WRITE)
    ]


def _awaits_kubelet(pod: Pod) -> bool:
    return bool(pod.deleted and pod.node and pod.grace_seconds)


def _due(pod: Pod, timings: Timings, status: Status | None) -> datetime:
    """When a deleted pod becomes overdue. One that would not stop gets no second wait."""
    timers = status.timers if status and pod.told_to_stop else ()
    stops = (
        t.deadline for t in timers if (t.cause, t.task, t.indexes) == (_STOPPING, pod.task, "")
    )
    return min(
        [(pod.deleted or pod.created) + seconds(pod.grace_seconds) + timings.overdue, *stops]
    )
