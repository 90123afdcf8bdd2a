"""One sentence on why a job waits. It has no count or clock, so only a new reason changes it."""

from collections.abc import Iterator

from gpujob.api.pod import Pod
from gpujob.api.status import Phase
from gpujob.lifecycle import creation, dependencies
from gpujob.lifecycle.phases import ONCE_PODS_STOP
from gpujob.lifecycle.status_draft import StatusDraft

_WAITING = "; waiting "
_PULL_ERRORS = ("ErrImagePull", "ImagePullBackOff")


def cause_in(message: str) -> str:
    """Why a job restarts or stops, without what it was waiting for at the time."""
    return message.partition(_WAITING)[0]


def explain(draft: StatusDraft, overdue: list[Pod], namesake: str | None) -> str:
    message = draft.status.message
    if draft.phase is Phase.RESTARTING or draft.phase in ONCE_PODS_STOP:
        return cause_in(message) + _WAITING + _pods_or_backoff(draft, overdue)
    if draft.phase.is_active:
        return next(_reasons(draft, namesake), "")
    return message


def _pods_or_backoff(draft: StatusDraft, overdue: list[Pod]) -> str:
    if overdue:
        pod = overdue[0]
        holder = f"on node {pod.node}" if pod.grace_seconds else "behind a finalizer"
        return f"for pod {pod.name}, which is stuck terminating {holder}"
    if (backoff := draft.status.backoff) and creation.is_backing_off(draft):
        wait = draft.timings.backoff(backoff.failures).total_seconds()
        return f"{wait:g} s after repeated quick failures"
    return "for its pods to stop"


def _reasons(draft: StatusDraft, namesake: str | None) -> Iterator[str]:
    """The most telling first."""
    if draft.observed.obstacle:
        yield draft.observed.obstacle.message
    if namesake:
        yield f"Waiting for pod {namesake}, of an earlier job with this name, to go"
    placement = draft.observed.placement
    if placement.hold and any(len(r.created) < r.replicas for r in draft.task_states.values()):
        yield placement.hold
    if draft.delayed_action:
        yield draft.delayed_action
    if not draft.job.replicas:
        yield "Scaled to zero"

    pods = [pod for task_state in draft.task_states.values() for pod in task_state.open_pods()]
    for pod in pods:
        if pod.waiting:
            yield _stuck_container(draft, pod.name, pod.waiting.reason, pod.waiting.message)
    for pod in pods:
        if pod.failure and pod.is_busy:
            yield f"A container of pod {pod.name} has failed, and its others are still running"
    yield from _unplaced(pods, placement.waiting)
    if draft.phase is Phase.PENDING and (pending := [p for p in pods if p.phase == "Pending"]):
        step = "start" if all(pod.node for pod in pending) else "be placed by the scheduler"
        yield f"Waiting for its pods to {step}"
    yield from _missing_pods(draft)


def _unplaced(pods: list[Pod], of_group: str) -> Iterator[str]:
    """What is said of the whole group, then the scheduler's words for one pod if they add to it."""
    for pod in pods:
        if pod.unplaced:
            words = pod.unplaced.message or pod.unplaced.reason
            if not of_group:
                yield f"Pod {pod.name} cannot be placed: {words}"
            elif pod.is_refused and words not in of_group:
                yield f"{of_group.rstrip('.')}; pod {pod.name} cannot be placed: {words}"
    if of_group and any(pod.phase == "Pending" and not pod.node for pod in pods):
        yield of_group


def _stuck_container(draft: StatusDraft, pod: str, reason: str, detail: str) -> str:
    if reason == "CrashLoopBackOff":
        return f"A container of pod {pod} keeps crashing"
    if reason not in _PULL_ERRORS:
        return f"Pod {pod} cannot start ({reason}): {detail}"
    # The kubelet alternates between two wordings of one problem. The first seen stays.
    opening = f"Pod {pod} cannot pull its image: "
    return draft.status.message if draft.status.message.startswith(opening) else opening + detail


def _missing_pods(draft: StatusDraft) -> Iterator[str]:
    for task_state in draft.task_states.values():
        if len(task_state.created) == task_state.replicas:
            continue
        if (others := dependencies.awaited(draft, task_state)) and task_state.spec.depends_on:
            joint = " or " if task_state.spec.depends_on.iteration == "any" else " and "
            goal = "be ready" if task_state.spec.depends_on.condition == "Ready" else "succeed"
            yield f"Task {task_state.name} waits for {joint.join(others)} to {goal}"
        elif any(index not in task_state.created for index in task_state.pods):
            yield f"Waiting for old pods of task {task_state.name} to stop"
        elif draft.phase is Phase.PENDING:
            yield "Creating its pods"
