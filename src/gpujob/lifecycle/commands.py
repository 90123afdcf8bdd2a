"""`suspend` and `request`: what the user asks of a job. Neither spends a retry."""

from gpujob.api.policies import Action
from gpujob.api.status import SUSPENDED, Phase
from gpujob.lifecycle.phases import ON_ACTION
from gpujob.lifecycle.plan import JobEvent
from gpujob.lifecycle.status_draft import StatusDraft

_MESSAGES = {
    Action.RESTART_JOB: "Restarting on request",
    Action.RESUME_JOB: "Resuming on request",
    Action.ABORT_JOB: "Aborted on request",
    Action.TERMINATE_JOB: "Terminated on request",
    Action.COMPLETE_JOB: "Completed on request",
}


def follow_commands(draft: StatusDraft) -> None:
    spec = draft.job.spec
    aborted = draft.phase in (Phase.ABORTING, Phase.ABORTED)
    if spec.suspend and (draft.phase.is_active or aborted):
        # This takes over an abort too, so that unsetting `suspend` resumes the job either way.
        phase = draft.phase if aborted else Phase.ABORTING
        draft.stop(phase, SUSPENDED, "Suspended, until spec.suspend is false")
    elif aborted and draft.status.reason == SUSPENDED:
        _resume(draft, "Resuming after suspension")

    if spec.request and spec.request.id != draft.status.last_request_id:
        # The acknowledgement and the effect are one write, so a request takes effect once.
        draft.update(last_request_id=spec.request.id)
        _carry_out(draft, Action(spec.request.action))


def _carry_out(draft: StatusDraft, action: Action) -> None:
    phase = ON_ACTION[draft.phase].get(action)
    if phase is None or (action is Action.RESUME_JOB and draft.job.spec.suspend):
        message = f"{action} does nothing to a job that is {draft.phase}"
        draft.events.append(JobEvent("Warning", "RequestIgnored", message))
    elif action is Action.RESUME_JOB:
        _resume(draft, _MESSAGES[action])
    elif action is Action.RESTART_JOB:
        draft.start_attempt("Requested", _MESSAGES[action])
        draft.update(backoff=None)
        draft.events.append(JobEvent("Normal", "Restarting", _MESSAGES[action]))
    else:
        draft.stop(phase, "Requested", _MESSAGES[action])


def _resume(draft: StatusDraft, message: str) -> None:
    if draft.status.start_time or draft.pods:
        draft.start_attempt("Resumed", message, keep_successes=not draft.job.is_gang)
    else:  # It was born suspended, and its first attempt is still to come.
        draft.enter(Phase.PENDING, "", "")
    draft.update(start_time=None)
    draft.events.append(JobEvent("Normal", "Resumed", message))
