"""A pod's rank: the `RANK` variable where a plugin numbers pods across tasks, or else its index."""

from collections.abc import Mapping

from gpujob.api.job import Job
from gpujob.api.validation.plugin_names import BUILT_IN


def known_rank(job: Job, index: int) -> int | None:
    """The rank of the pod with this index, if the job alone tells it. If not, ask `rank_of`."""
    may_number = any(name == "pytorch" or name not in BUILT_IN for name in job.spec.plugins)
    return None if may_number and len(job.tasks) > 1 else index


def rank_of(job: Job, index: int, variables: Mapping[str, str]) -> int:
    """The rank of a pod whose main container has these variables.

    Where no plugin numbers the pods, a `RANK` is the user's own and may mean anything.
    """
    rank = variables.get("RANK", "")
    return int(rank) if known_rank(job, index) is None and rank.isdecimal() else index


def task_and_index(job: Job, pod_name: str) -> tuple[str, int] | None:
    """The task and index of the pod with this name: the reverse of `Job.pod_name`."""
    suffix = pod_name.rpartition("-")[2]
    index = int(suffix) if suffix.isdecimal() and pod_name != job.name else 0
    return next(
        ((task, index) for task in job.tasks if job.pod_name(task, index) == pod_name), None
    )
