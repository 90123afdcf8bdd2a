"""No gang scheduler. Pods are placed one by one, and `turns` keeps gangs from deadlocking."""

from gpujob.api.job import Job
from gpujob.gang import blocks
from gpujob.gang.backend import Arrangement, Backend, Scene


def _arrange(job: Job, scene: Scene) -> Arrangement:
    honoured = blocks.task_minimums_if_kept(job)
    return Arrangement(ignored=blocks.ignored(job, honoured), atomic=False)


BACKEND = Backend("none", "A scheduler without gangs", _arrange)
