"""The conditions that say how a job is placed, and what it does not get."""

from collections.abc import Iterator

from gpujob.api.job import Job
from gpujob.api.types.status import Condition
from gpujob.gang.backend import GroupPlan
from gpujob.gang.choice import Choice

_ATOMIC = "AtomicPlacement"
_HONOURED = "SchedulingHonored"
_SUBSTITUTED = "SchedulerSubstituted"
CONDITION_TYPES = (_ATOMIC, _HONOURED, _SUBSTITUTED)
_MOST_FIELDS = 8


def conditions(job: Job, choice: Choice, group_plan: GroupPlan) -> Iterator[Condition]:
    """Most depend on the spec and the cluster alone, and so travel with the first status."""
    backend = choice.backend
    if job.is_gang and group_plan.regrouped:
        yield Condition(_ATOMIC, "False", "Regrouped", group_plan.regrouped)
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
    if choice.replaces_volcano(job):
        instead = backend.scheduler_name or "the default scheduler"
        message = f"Volcano's scheduler is not in use, so schedulerName volcano means {instead}"
        yield Condition(_SUBSTITUTED, "True", "NoVolcano", message)
    if fields := list(dict.fromkeys(group_plan.ignored)):
        more = f" and {len(fields) - _MOST_FIELDS} more" if len(fields) > _MOST_FIELDS else ""
        message = f"Not honored with scheduler {backend.name}: {', '.join(fields[:_MOST_FIELDS])}"
        yield Condition(_HONOURED, "False", "Unsupported", message + more)
