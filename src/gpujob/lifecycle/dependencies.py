"""`dependsOn`: which tasks may have their pods created."""

from gpujob.api.facts.dependencies import unmet_dependencies
from gpujob.api.job import Job
from gpujob.api.types.spec import TaskSpec
from gpujob.lifecycle.status_draft import StatusDraft
from gpujob.lifecycle.task_state import TaskState


def awaited(draft: StatusDraft, task_state: TaskState) -> list[str]:
    """The tasks that hold this one back. Empty if it is free."""
    states = draft.task_states
    unmet = unmet_dependencies(
        draft.job,
        task_state.spec,
        succeeded=lambda name: len(states[name].succeeded),
        ready=lambda name: sum(pod.ready for pod in states[name].open_pods()),
    )
    return list(unmet)


def never_released(job: Job, at_best: dict[str, int]) -> set[str]:
    """The tasks that would wait for ever if each task had only so many good pods."""
    stuck: set[str] = set()

    def waits(task: TaskSpec) -> bool:
        return bool(unmet_dependencies(job, task, good_pods, ready=lambda _: 0))

    def good_pods(name: str) -> int:
        return 0 if name in stuck else at_best[name]

    while more := {name for name, task in job.tasks.items() if waits(task)} - stuck:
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
