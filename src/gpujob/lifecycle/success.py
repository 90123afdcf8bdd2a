"""When a job has succeeded, and when it no longer can."""

from msgspec.structs import replace

from gpujob.api.job import Job
from gpujob.api.reasons.cause import Cause, CauseReason
from gpujob.api.types.policies import Event
from gpujob.api.types.status import Phase
from gpujob.lifecycle import dependencies
from gpujob.lifecycle.status_draft import StatusDraft
from gpujob.lifecycle.task_state import TaskState


def is_enough(job: Job, successes: dict[str, int]) -> bool:
    """Whether so many successes in each task make the job a success."""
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
    """How many pods of each task can still succeed, if `loser` loses one more."""
    task_states = draft.task_states.items()
    return {name: r.replicas - len(r.failed) - (r is loser) for name, r in task_states}


def finish_if_done(draft: StatusDraft) -> None:
    """Finish a job that is being suspended if its work is complete, so that it is not redone."""
    for task_state in draft.task_states.values():
        for pod in task_state.open_pods():
            if draft.has_succeeded(task_state, pod):
                draft.close(task_state, pod.index, task_state.succeeded)
    succeed_early(draft)
    if draft.phase.is_active and all(
        r.is_complete or not r.replicas for r in draft.task_states.values()
    ):
        judge(draft)


def fail_if_stuck(draft: StatusDraft) -> None:
    """Fail a job with a task that can never start, even under Ignore, or it would run for ever."""
    task_states = draft.task_states
    if not any(task_state.failed for task_state in task_states.values()):
        return
    never = dependencies.never_released(draft.job, _at_best(draft))
    stuck = [
        name for name, task_state in task_states.items() if name in never and task_state.missing()
    ]
    if stuck and not survives_loss_of(draft, None):
        draft.stop(Phase.FAILED, Cause(CauseReason.DEPENDENCY_FAILED, task=stuck[0]))


def succeed_early(draft: StatusDraft) -> None:
    """Finish a job that has met `minSuccess`, or of which only servers are left."""
    needed = draft.job.spec.min_success
    successes = sum(len(task_state.succeeded) for task_state in draft.task_states.values())
    if needed and successes >= needed and draft.phase.is_active:
        draft.stop(Phase.SUCCEEDED, Cause(CauseReason.MIN_SUCCESS, limit=needed))
    elif draft.job.servers and draft.phase.is_active and (done := _served_pods(draft)):
        draft.stop(Phase.SUCCEEDED, Cause(CauseReason.PODS_SUCCEEDED, succeeded=done, pods=done))


def _served_pods(draft: StatusDraft) -> int:
    """How many pods are not servers, once all have succeeded. A policy for that comes first."""
    job = draft.job
    policies = [*job.spec.policies, *(p for task in job.tasks.values() for p in task.policies)]
    served = [state for name, state in draft.task_states.items() if name not in job.servers]
    if any(len(state.succeeded) < state.replicas for state in served) or any(
        Event.TASK_COMPLETED in policy.all_events for policy in policies
    ):
        return 0
    return sum(state.replicas for state in served)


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
    tally = Cause(CauseReason.PODS_SUCCEEDED, succeeded=sum(successes.values()), pods=job.replicas)
    if is_enough(job, successes):
        draft.stop(Phase.SUCCEEDED, tally)
        return
    needed = job.spec.min_success or job.min_available
    cause = replace(tally, reason=CauseReason.TOO_FEW_SUCCEEDED, limit=needed)
    short = next((r for r in task_states if len(r.succeeded) < r.spec.minimum), None)
    if short and not (job.spec.min_success or job.is_short_form):
        has = len(short.succeeded)
        cause = replace(cause, task=short.name, task_succeeded=has, limit=short.spec.minimum)
    draft.stop(Phase.FAILED, cause)
