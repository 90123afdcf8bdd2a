"""What an edit to the spec does to a job."""

from gpujob.api.job import Job
from gpujob.api.reasons.cause import Cause, CauseReason
from gpujob.lifecycle.plan import Obstacle
from gpujob.lifecycle.status_draft import StatusDraft


def without_refused_scaling(job: Job, obstacle: Obstacle | None) -> Job:
    """The job at its old size if the new one is invalid, so that undoing the edit is harmless."""
    status = job.stored.status
    if obstacle and obstacle.kind == "mistake" and status and status.tasks:
        return job.resized({task.name: task.replicas for task in status.tasks})
    return job


def follow_edits(draft: StatusDraft) -> None:
    """Start a new run or a new attempt if an edit needs one, and resize the tasks."""
    job = draft.job
    if draft.status.revision != job.revision:
        _start_new_run(draft)
    elif draft.phase.is_final:
        return
    elif draft.phase.keeps_pods and _pods_are_outdated(draft):
        _restart(draft, CauseReason.SCALED)
    elif _pods_are_outdated(draft):  # What succeeded at another size has not done this work.
        for task_state in draft.task_states.values():
            task_state.forget(set(task_state.succeeded))
    for task_state in draft.task_states.values():
        draft.resize(task_state)


def _start_new_run(draft: StatusDraft) -> None:
    _restart(draft, CauseReason.EDITED)
    # Wait anew for each predecessor that still exists, since it may be running again too. Of one
    # that has gone, only the stored record is left, so that stays.
    done = draft.status.predecessors_done
    present = {*draft.observed.predecessors, *draft.observed.sweeps}
    gone = {after.job for after in draft.job.spec.after} - present
    draft.update(
        predecessors_done=tuple(name for name in done if name in gone),
        inputs=tuple(each for each in draft.status.inputs if each.job in gone),
        revision=draft.job.revision,
        first_attempt=draft.status.attempt,
        retry_count=0,
        disruption_count=0,
        start_time=None,
        completion_time=None,
        backoff=None,
        provisioned_generation=0,
        released=False,
    )


def _pods_are_outdated(draft: StatusDraft) -> bool:
    """Whether the job's size has changed in a way that every pod depends on."""
    job, task_states = draft.job, draft.task_states.values()
    if job.stored.status is None:
        # The first pods were made with no record, so only they can say what they were made for.
        return any(pod.revision != job.pod_revision for pod in draft.pods)
    before = job.layout([task_state.replicas for task_state in task_states])
    return before != job.layout([task_state.spec.replicas for task_state in task_states])


def _restart(draft: StatusDraft, reason: CauseReason) -> None:
    draft.start_attempt(Cause(reason))
    draft.announce("Normal", reason, Cause(reason))
