"""`dependsOn`: which tasks may have their pods created."""

from collections.abc import Callable

from gpujob.api.job import Job
from gpujob.api.types.spec import TaskSpec
from gpujob.lifecycle.status_draft import StatusDraft
from gpujob.lifecycle.task_state import TaskState


def awaited(draft: StatusDraft, task_state: TaskState) -> list[str]:
    """The tasks that hold this one back. Empty if it is free."""
    depends_on = task_state.spec.depends_on

    def is_met(name: str) -> bool:
        other = draft.task_states[name]
        count = len(other.succeeded)
        if depends_on and depends_on.condition == "Ready":
            count += sum(pod.ready for pod in other.open_pods())
        return count >= other.spec.minimum

    return _unmet(task_state.spec, is_met)


def never_released(job: Job, at_best: dict[str, int]) -> set[str]:
    """The tasks that would wait for ever if each task had only so many good pods."""
    stuck: set[str] = set()

    def is_met(name: str) -> bool:
        return (0 if name in stuck else at_best[name]) >= job.tasks[name].minimum

    while more := {name for name, task in job.tasks.items() if _unmet(task, is_met)} - stuck:
        stuck |= more
    return stuck


def later_stages(draft: StatusDraft) -> set[str]:
    """The tasks that wait for another to finish, directly or through those that they wait for."""
    waits = {name: awaited(draft, task_state) for name, task_state in draft.task_states.items()}
    later = {
        name
        for name, task in draft.job.tasks.items()
        if waits[name] and task.depends_on and task.depends_on.condition == "Succeeded"
    }
    while more := {name for name, others in waits.items() if later.intersection(others)} - later:
        later |= more
    return later


def _unmet(task: TaskSpec, is_met: Callable[[str], bool]) -> list[str]:
    if not task.depends_on:
        return []
    unmet = [name for name in task.depends_on.name if not is_met(name)]
    one_is_met = len(unmet) < len(task.depends_on.name)
    return [] if task.depends_on.iteration == "any" and one_is_met else unmet
