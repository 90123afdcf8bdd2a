"""`dependsOn`: which tasks hold another back."""

from collections.abc import Callable

from gpujob.api.job import Job
from gpujob.api.types.spec import TaskSpec


def unmet_dependencies(
    job: Job, task: TaskSpec, succeeded: Callable[[str], int], ready: Callable[[str], int]
) -> dict[str, int]:
    """The tasks that `task` still waits for, each with how many of its pods meet the condition.

    `succeeded` and `ready` count a task's pods. A pod that has succeeded also meets `Ready`.
    """
    if not (rule := task.depends_on):
        return {}
    counts = {
        name: succeeded(name) + (ready(name) if rule.condition == "Ready" else 0)
        for name in rule.name
    }
    unmet = {name: count for name, count in counts.items() if count < job.tasks[name].minimum}
    return {} if rule.iteration == "any" and len(unmet) < len(counts) else unmet
