"""One sentence on why a job waits. It has no count or clock, so only a new reason changes it."""

from collections.abc import Iterator

from gpujob.api.pod import Pod
from gpujob.api.status import Phase
from gpujob.lifecycle import creation, dependencies
from gpujob.lifecycle.phases import ONCE_PODS_STOP
from gpujob.lifecycle.status_draft import Ledger

_WAITING = "; waiting "
_PULL_ERRORS = ("ErrImagePull", "ImagePullBackOff")


def cause_in(message: str) -> str:
    """Why a job restarts or stops, without what it was waiting for at the time."""
    return message.partition(_WAITING)[0]


def explain(ledger: Ledger, overdue: list[Pod], namesake: str | None) -> str:
    message = ledger.status.message
    if ledger.phase is Phase.RESTARTING or ledger.phase in ONCE_PODS_STOP:
        return cause_in(message) + _WAITING + _pods_or_backoff(ledger, overdue)
    if ledger.phase.is_active:
        return next(_reasons(ledger, namesake), "")
    return message


def _pods_or_backoff(ledger: Ledger, overdue: list[Pod]) -> str:
    if overdue:
        pod = overdue[0]
        holder = f"on node {pod.node}" if pod.grace_seconds else "behind a finalizer"
        return f"for pod {pod.name}, which is stuck terminating {holder}"
    if (backoff := ledger.status.backoff) and creation.is_backing_off(ledger):
        wait = ledger.timings.backoff(backoff.failures).total_seconds()
        return f"{wait:g} s after repeated quick failures"
    return "for its pods to stop"


def _reasons(ledger: Ledger, namesake: str | None) -> Iterator[str]:
    """The most telling first."""
    if ledger.observed.obstacle:
        yield ledger.observed.obstacle.message
    if namesake:
        yield f"Waiting for pod {namesake}, of an earlier job with this name, to go"
    placement = ledger.observed.placement
    if placement.hold and any(len(r.created) < r.replicas for r in ledger.rosters.values()):
        yield placement.hold
    if ledger.delayed_action:
        yield ledger.delayed_action
    if not ledger.job.replicas:
        yield "Scaled to zero"

    pods = [pod for roster in ledger.rosters.values() for pod in roster.open_pods()]
    for pod in pods:
        if pod.waiting:
            yield _stuck_container(ledger, pod.name, pod.waiting.reason, pod.waiting.message)
    for pod in pods:
        if pod.failure and pod.is_busy:
            yield f"A container of pod {pod.name} has failed, and its others are still running"
    yield from _unplaced(pods, placement.waiting)
    if ledger.phase is Phase.PENDING and (pending := [p for p in pods if p.phase == "Pending"]):
        step = "start" if all(pod.node for pod in pending) else "be placed by the scheduler"
        yield f"Waiting for its pods to {step}"
    yield from _missing_pods(ledger)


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


def _stuck_container(ledger: Ledger, pod: str, reason: str, detail: str) -> str:
    if reason == "CrashLoopBackOff":
        return f"A container of pod {pod} keeps crashing"
    if reason not in _PULL_ERRORS:
        return f"Pod {pod} cannot start ({reason}): {detail}"
    # The kubelet alternates between two wordings of one problem. The first seen stays.
    opening = f"Pod {pod} cannot pull its image: "
    return ledger.status.message if ledger.status.message.startswith(opening) else opening + detail


def _missing_pods(ledger: Ledger) -> Iterator[str]:
    for roster in ledger.rosters.values():
        if len(roster.created) == roster.replicas:
            continue
        if (others := dependencies.awaited(ledger, roster)) and roster.spec.depends_on:
            joint = " or " if roster.spec.depends_on.iteration == "any" else " and "
            goal = "be ready" if roster.spec.depends_on.condition == "Ready" else "succeed"
            yield f"Task {roster.name} waits for {joint.join(others)} to {goal}"
        elif any(index not in roster.created for index in roster.pods):
            yield f"Waiting for old pods of task {roster.name} to stop"
        elif ledger.phase is Phase.PENDING:
            yield "Creating its pods"
