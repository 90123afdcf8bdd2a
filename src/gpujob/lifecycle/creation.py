"""Which pods to create, and when a gang gives back the ones it has."""

from datetime import timedelta

from gpujob.api.pod import Pod
from gpujob.api.policies import Action
from gpujob.api.status import GivenBack, Phase
from gpujob.lifecycle import dependencies
from gpujob.lifecycle.plan import Notice, Slot
from gpujob.lifecycle.status_draft import Ledger
from gpujob.lifecycle.task_state import Roster

_JUST_CREATED = timedelta(minutes=1)


def heed_obstacle(ledger: Ledger) -> None:
    obstacle, rosters = ledger.observed.obstacle, ledger.rosters.values()
    if obstacle is None:
        return
    if obstacle.kind == "mistake" and not ledger.status.running_time:
        # A job that is already at work keeps its pods, and waits for the edit to be undone.
        ledger.stop(Phase.FAILED, "InvalidSpec", obstacle.message)
    elif obstacle.kind == "refusal" and ledger.job.is_gang and is_blocked(ledger):
        whole = sum(len(roster.created) for roster in rosters) >= ledger.job.gang_size
        if not whole and not ledger.status.running_time:
            for roster in rosters:
                ledger.replace_pods(roster, roster.open)
        for roster in rosters:
            if _is_half_begun_stage(ledger, roster):
                ledger.replace_pods(roster, roster.open)


def _is_half_begun_stage(ledger: Ledger, roster: Roster) -> bool:
    """A task that follows another is a gang of its own. Older pods are at work, and stay."""
    depends_on = roster.spec.depends_on
    if not depends_on or depends_on.condition != "Succeeded":
        return False
    young = all(ledger.now - pod.created < _JUST_CREATED for pod in roster.open_pods())
    return young and len(roster.created) < roster.spec.minimum


def heed_placement(ledger: Ledger) -> None:
    """Pods that are given back are replaced within the attempt: finished ones keep their result."""
    placement, rosters = ledger.observed.placement, ledger.rosters.values()
    ledger.update(scheduler=placement.scheduler or ledger.status.scheduler)
    for pod in placement.stranded:
        if (roster := ledger.rosters.get(pod.task)) and roster.is_open(pod.index):
            ledger.replace_pods(roster, [pod.index])
    if not placement.give_back:
        return
    pods = [pod for roster in rosters for pod in roster.open_pods()]
    # A failure whose policy has yet to act must not vanish with its pod.
    if not pods or any(pod.failure for pod in pods):
        return
    for roster in rosters:
        ledger.replace_pods(roster, roster.open)
    count = (ledger.status.given_back.count if ledger.status.given_back else 0) + 1
    retry_at = ledger.now + ledger.timings.after_give_back(count)
    ledger.update(given_back=GivenBack(count, retry_at), running_time=None)
    ledger.notices.append(Notice("Normal", "GaveBack", placement.give_back))


def awaits_placement(ledger: Ledger) -> bool:
    """New pods wait for all that were given back, or they might meet those as their peers."""
    leaving = any(roster.replacing for roster in ledger.rosters.values())
    return bool(ledger.observed.placement.hold or (ledger.status.given_back and leaving))


def forget_replaced(ledger: Ledger) -> None:
    """An index is free again once its old pod has gone, and those restarted with it."""
    for roster in ledger.rosters.values():
        staying = roster.replacing & roster.pods.keys()
        if not (staying and _restarts_in_groups(ledger, roster)):
            roster.replacing = staying


def old_pods(ledger: Ledger) -> list[Pod]:
    """The pods of earlier attempts, but for successes that still count."""
    return [
        pod
        for pod in ledger.leftovers
        if not (
            pod.phase == "Succeeded"
            and pod.task in ledger.rosters
            and pod.index in ledger.rosters[pod.task].succeeded
        )
    ]


def is_backing_off(ledger: Ledger) -> bool:
    backoff = ledger.status.backoff
    return bool(backoff and backoff.until and not ledger.has_come(backoff.until))


def wanted(ledger: Ledger) -> list[Slot]:
    """The pods that are missing and that `dependsOn` allows."""
    return [
        Slot(roster.name, index)
        for roster in ledger.rosters.values()
        if (missing := roster.missing()) and not dependencies.awaited(ledger, roster)
        for index in missing
    ]


def namesake_in_the_way(ledger: Ledger, slots: list[Slot]) -> str | None:
    """A pod of a deleted job with this name, which the garbage collector has yet to remove."""
    if len(ledger.pods) == len(ledger.observed.pods):
        return None
    taken = {pod.name for pod in ledger.observed.pods}
    return next((name for slot in slots if (name := ledger.job.pod_name(*slot)) in taken), None)


def is_blocked(ledger: Ledger) -> bool:
    """Whether an obstacle stands and is not yet due for another try."""
    obstacle = ledger.observed.obstacle
    return obstacle is not None and not (obstacle.retry_at and ledger.has_come(obstacle.retry_at))


def _restarts_in_groups(ledger: Ledger, roster: Roster) -> bool:
    actions = {policy.action for policy in (*roster.spec.policies, *ledger.job.spec.policies)}
    return not actions.isdisjoint({Action.RESTART_TASK, Action.RESTART_PARTITION})
