"""Brings an active job up to date with its pods."""

from gpujob.api.reasons.cause import Cause, CauseReason
from gpujob.api.types.policies import Event
from gpujob.api.types.status import Phase
from gpujob.lifecycle import blame, dependencies, policies, success, timeouts
from gpujob.lifecycle.incidents import Success, endings
from gpujob.lifecycle.status_draft import StatusDraft


def note_created_pods(draft: StatusDraft) -> None:
    """Note the pods that have appeared. One that is already on its way out never counted."""
    for task_state in draft.task_states.values():
        task_state.created.update(
            index
            for index, pod in task_state.pods.items()
            if index < task_state.spec.replicas
            and index not in task_state.replacing
            and not pod.deleted
        )


def follow_pods(draft: StatusDraft) -> None:
    """Apply the pods' endings, then timeouts, then the rules for success and the deadline.

    Each step may end the attempt, and the later ones are then skipped.
    """
    attempt = draft.status.attempt
    deadline = draft.deadline
    for ending in endings(draft):
        if deadline and ending.time > deadline:
            break
        if not ending.task_state.is_open(ending.index):
            continue  # An earlier incident's action has taken it along.
        if isinstance(ending, Success):
            draft.close(ending.task_state, ending.index, ending.task_state.succeeded)
            timeouts.task_completed(draft, ending.task_state)
            success.succeed_early(draft)
        elif (incident := blame.assign(draft, ending)).event is Event.POD_FAILED:
            policies.on_failure(draft, incident)
        else:
            policies.on_disruption(draft, incident)
    for check in timeouts.CHECKS:
        for task_state in draft.task_states.values():
            if draft.is_in(attempt):
                check(draft, task_state)
    timeouts.stalled(draft)
    for verdict in (success.succeed_early, success.judge, success.fail_if_stuck, _suspend_if_idle):
        if draft.is_in(attempt):
            verdict(draft)
    if draft.phase.is_active and deadline and draft.has_come(deadline):
        limit = draft.job.spec.active_deadline_seconds or 0
        draft.stop(Phase.FAILED, Cause(CauseReason.DEADLINE_EXCEEDED, limit=limit))


def _suspend_if_idle(draft: StatusDraft) -> None:
    if draft.observed.idle and draft.phase is Phase.RUNNING:
        timeout = draft.job.spec.idle_timeout or ""
        draft.stop(Phase.ABORTING, Cause(CauseReason.IDLE, timeout=timeout))


def settle_active_phase(draft: StatusDraft, *, restart_is_over: bool) -> None:
    """Choose between Restarting, Pending and Running."""
    if draft.phase is Phase.RESTARTING and not restart_is_over:
        return
    if not draft.job.replicas:
        running = draft.phase is Phase.RUNNING
    else:
        running = draft.job.stored.status is not None and _has_quorum(draft)
        running = running and not draft.is_gathering
    draft.enter(Phase.RUNNING if running else Phase.PENDING, None)
    if running and not draft.status.running_time:
        draft.update(running_time=draft.second)


def _has_quorum(draft: StatusDraft) -> bool:
    """Whether `minAvailable` pods have started, leaving out stages that come after them."""
    task_states = draft.task_states.values()
    started = sum(
        len(task_state.succeeded)
        + len(task_state.failed)
        + sum(pod.phase != "Pending" for pod in task_state.open_pods())
        for task_state in task_states
    )
    later = dependencies.later_stages(draft)
    present = sum(task_state.replicas for task_state in task_states if task_state.name not in later)
    return started >= max(1, min(draft.job.min_available, present))
