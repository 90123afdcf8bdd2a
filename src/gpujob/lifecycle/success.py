"""When a job has succeeded, and when it no longer can."""

from gpujob.api.job import Job
from gpujob.api.status import Phase
from gpujob.lifecycle import dependencies
from gpujob.lifecycle.status_draft import StatusDraft
from gpujob.lifecycle.task_state import TaskState


def is_enough(job: Job, successes: dict[str, int]) -> bool:
    total = sum(successes.values())
    if job.spec.min_success:
        return total >= job.spec.min_success
    # As in Volcano, a job minimum below the tasks' own says that any pods will do.
    if job.min_available >= sum(task.minimum for task in job.tasks.values()) and any(
        successes[name] < task.minimum for name, task in job.tasks.items()
    ):
        return False
    return total >= job.min_available


def survives_loss_of(draft: StatusDraft, loser: TaskState | None) -> bool:
    """Whether success is still within reach if one more of this task's pods fails."""
    at_best = _at_best(draft, loser)
    for name in dependencies.never_released(draft.job, at_best):
        task_state = draft.task_states[name]
        at_best[name] = len(task_state.created - task_state.failed) - (task_state is loser)
    return is_enough(draft.job, at_best)


def _at_best(draft: StatusDraft, loser: TaskState | None = None) -> dict[str, int]:
    task_states = draft.task_states.items()
    return {name: r.replicas - len(r.failed) - (r is loser) for name, r in task_states}


def finish_if_done(draft: StatusDraft) -> None:
    """Before suspending a job: work that is complete must not be thrown away and run again."""
    for task_state in draft.task_states.values():
        for pod in task_state.open_pods():
            if pod.phase == "Succeeded" and not pod.disruption:
                draft.close(task_state, pod.index, task_state.succeeded)
    succeed_early(draft)
    if draft.phase.is_active and all(
        r.is_complete or not r.replicas for r in draft.task_states.values()
    ):
        judge(draft)


def fail_if_stuck(draft: StatusDraft) -> None:
    """Even under Ignore: pods that wait for a task which can never start would run for ever."""
    task_states = draft.task_states
    if not any(task_state.failed for task_state in task_states.values()):
        return
    never = dependencies.never_released(draft.job, _at_best(draft))
    stuck = [
        name for name, task_state in task_states.items() if name in never and task_state.missing()
    ]
    if stuck and not survives_loss_of(draft, None):
        message = f"Task {stuck[0]} can never start, because pods that it depends on have failed"
        draft.stop(Phase.FAILED, "DependencyFailed", message)


def succeed_early(draft: StatusDraft) -> None:
    """`minSuccess` does not wait for the other pods."""
    needed = draft.job.spec.min_success
    successes = sum(len(task_state.succeeded) for task_state in draft.task_states.values())
    if needed and successes >= needed and draft.phase.is_active:
        draft.stop(Phase.SUCCEEDED, "MinSuccess", f"Reached minSuccess ({needed})")


def judge(draft: StatusDraft) -> None:
    """Finish a job that has nothing running and nothing left that could start."""
    job, task_states = draft.job, draft.task_states.values()
    if not job.replicas or any(
        task_state.open
        or task_state.replacing
        or (
            len(task_state.created) < task_state.replicas
            and not dependencies.awaited(draft, task_state)
        )
        for task_state in task_states
    ):
        return
    successes = {task_state.name: len(task_state.succeeded) for task_state in task_states}
    tally = f"{sum(successes.values())} of {job.replicas} pod{'s' * (job.replicas > 1)} succeeded"
    if is_enough(job, successes):
        draft.stop(Phase.SUCCEEDED, "PodsSucceeded", tally)
        return
    short = next((r for r in task_states if len(r.succeeded) < r.spec.minimum), None)
    if job.spec.min_success or job.is_short_form or not short:
        need = f"the job needs {job.spec.min_success or job.min_available}"
    else:
        need = f"task {short.name} has {len(short.succeeded)} of the {short.spec.minimum} it needs"
    draft.stop(Phase.FAILED, "TooFewSucceeded", f"{tally}, and {need}")
