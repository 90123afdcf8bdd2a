"""No gang scheduler. Pods are placed one by one, and `give_back` keeps gangs from deadlocking."""

from gpujob.api.job import Job
from gpujob.gang import features
from gpujob.gang.backend import Backend, GroupPlan, GroupState


def _arrange(job: Job, state: GroupState) -> GroupPlan:
    honoured = features.task_minimums_if_kept(job)
    return GroupPlan(ignored=features.ignored(job, honoured), atomic=False)


BACKEND = Backend("none", "A scheduler without gangs", _arrange, preference=100)
