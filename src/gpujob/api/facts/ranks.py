"""A pod's rank: the `RANK` variable where a plugin numbers pods across tasks, or else its index.

A pod's labels give the task and index that it holds now. With spares or `minReplicas` those may
differ from its name's, and from one attempt to the next.
"""

from collections.abc import Mapping

from gpujob.api.job import Job
from gpujob.api.names import RANK_ANNOTATION
from gpujob.api.types.status import Failure
from gpujob.api.validation.plugin_names import BUILT_IN


def known_rank(job: Job, index: int) -> int | None:
    """The rank of the pod with this index, if the job alone tells it. If not, ask `rank_of`."""
    may_number = any(name == "pytorch" or name not in BUILT_IN for name in job.spec.plugins)
    return None if may_number and len(job.tasks) > 1 else index


def rank_of(
    job: Job, index: int, variables: Mapping[str, str], annotations: Mapping[str, str] | None = None
) -> int:
    """The rank of a pod whose main container has these variables.

    Where no plugin numbers the pods, a `RANK` is the user's own and may mean anything. A pod's
    variables cannot change, so one whose rank can has it in an annotation too.
    """
    rank = (annotations or {}).get(RANK_ANNOTATION) or variables.get("RANK", "")
    return int(rank) if known_rank(job, index) is None and rank.isdecimal() else index


def task_and_index(job: Job, failure: Failure) -> tuple[str, int] | None:
    """The task and index that a pod held when it failed."""
    if failure.index is not None:
        return failure.task, failure.index
    suffix = failure.pod.rpartition("-")[2]
    index = int(suffix) if suffix.isdecimal() and failure.pod != job.name else 0
    return next(((t, index) for t in job.tasks if job.own_pod_name(t, index) == failure.pod), None)
