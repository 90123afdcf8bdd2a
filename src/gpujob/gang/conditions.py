"""The conditions that say how a job is placed, and what it does not get."""

from collections.abc import Iterator

from gpujob.api.job import Job
from gpujob.api.types.status import Condition
from gpujob.gang.backend import Backend, GroupPlan
from gpujob.gang.choice import Choice

_ATOMIC = "AtomicPlacement"
_HONOURED = "SchedulingHonored"
_SUBSTITUTED = "SchedulerSubstituted"
CONDITION_TYPES = (_ATOMIC, _HONOURED, _SUBSTITUTED)
_NO_ANSWER = "NoAnswer"
PARTLY_PLACED = "PartlyPlaced"
_MOST_FIELDS = 8


def no_answer(silent: Backend) -> Condition:
    """Records that the job has left a back end whose scheduler did not answer."""
    message = (
        f"{silent.title} did not answer, though the cluster has its CRDs, so the job goes without "
        "it. If it was uninstalled, delete them or set the controller's --gang to skip this wait"
    )
    return Condition(_SUBSTITUTED, "True", _NO_ANSWER, message)


def has_moved_on(job: Job) -> bool:
    """Whether the job's status has `no_answer`."""
    return _stored(job, _SUBSTITUTED, _NO_ANSWER) is not None


def _stored(job: Job, kind: str, reason: str) -> Condition | None:
    stored = job.stored.status.conditions if job.stored.status else ()
    return next((c for c in stored if (c.type, c.reason) == (kind, reason)), None)


def conditions(
    job: Job, choice: Choice, group_plan: GroupPlan, *, partly_placed: bool = False
) -> Iterator[Condition]:
    """Yield the status conditions that say how the job is placed, and what it does not get.

    Most depend on the spec and the cluster alone, and so travel with the first status. What a
    scheduler was once seen to do, to leave the gang partly placed or not to answer, stays.
    """
    backend = choice.backend
    was_split = partly_placed or _stored(job, _ATOMIC, PARTLY_PLACED)
    if job.is_gang and group_plan.regrouped:
        yield Condition(_ATOMIC, "False", "Regrouped", group_plan.regrouped)
    elif job.is_gang and group_plan.atomic and was_split:
        advice = f". {backend.if_not_atomic}" if backend.if_not_atomic else ""
        message = f"{backend.title} has left the gang partly placed, so it takes turns{advice}"
        yield Condition(_ATOMIC, "False", PARTLY_PLACED, message)
    elif job.is_gang and group_plan.atomic:
        message = f"{backend.title} places all of the gang or none"
        yield Condition(_ATOMIC, "True", backend.name.capitalize(), message)
    elif job.is_gang:
        cause = (
            "the job's parent has put it in no group"
            if choice.kinds
            else "it has no gang scheduler"
        )
        message = (
            f"Placement is not atomic, as {cause}: "
            "a gang that stays partly placed gives its pods back and tries again"
        )
        yield Condition(_ATOMIC, "False", "NoGroup" if choice.kinds else "NoGangScheduler", message)
    if moved_on := _stored(job, _SUBSTITUTED, _NO_ANSWER):
        yield moved_on
    elif choice.replaces_volcano(job):
        instead = backend.scheduler_name or "the default scheduler"
        message = f"Volcano's scheduler is not in use, so schedulerName volcano means {instead}"
        yield Condition(_SUBSTITUTED, "True", "NoVolcano", message)
    if fields := list(dict.fromkeys(group_plan.ignored)):
        more = f" and {len(fields) - _MOST_FIELDS} more" if len(fields) > _MOST_FIELDS else ""
        message = f"Not honored with scheduler {backend.name}: {', '.join(fields[:_MOST_FIELDS])}"
        yield Condition(_HONOURED, "False", "Unsupported", message + more)
