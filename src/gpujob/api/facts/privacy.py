"""Whether gpujob may copy a container's log into a status, an Event or the kept logs.

More people may read a job than its pods' logs, so a user can forbid that: for the whole job with
an annotation, or for one container with `terminationMessagePolicy: File`.
"""

from gpujob.api.job import Job
from gpujob.api.names import LOG_EXCERPTS_ANNOTATION
from gpujob.api.types.resource import GpuJob


def has_private_logs(job: GpuJob) -> bool:
    """Whether the annotation makes every log of the job private, whatever its containers say."""
    return job.metadata.annotations.get(LOG_EXCERPTS_ANNOTATION) == "false"


def is_log_private(job: Job, task: str, container: str = "") -> bool:
    """Whether one container's log is private. With no name, it is the main container's."""
    if has_private_logs(job.stored):
        return True
    if task not in job.tasks:
        return False
    name, pod = container or job.main_container(task)["name"], job.tasks[task].template["spec"]
    return any(
        each["name"] == name and each.get("terminationMessagePolicy") == "File"
        for each in (*pod["containers"], *pod.get("initContainers", ()))
    )
