"""`suspend` and `request`: what the user asks of a job. Neither spends a retry."""

from gpujob.api.reasons.cause import Cause, CauseReason
from gpujob.api.reasons.messages import describe_ignored_request
from gpujob.api.types.policies import Action
from gpujob.api.types.status import Phase
from gpujob.lifecycle.phases import ON_ACTION
from gpujob.lifecycle.plan import JobEvent
from gpujob.lifecycle.status_draft import StatusDraft


def follow_commands(draft: StatusDraft) -> None:
    spec = draft.job.spec
    aborted = draft.phase in (Phase.ABORTING, Phase.ABORTED)
    if spec.suspend and (draft.phase.is_active or aborted):
        # This takes over an abort too, so that unsetting `suspend` resumes the job either way.
        draft.stop(draft.phase if aborted else Phase.ABORTING, Cause(CauseReason.SUSPENDED))
    elif aborted and draft.status.reason == CauseReason.SUSPENDED:
        _resume(draft, Cause(CauseReason.RESUMED))

    if spec.request and spec.request.id != draft.status.last_request_id:
        # The acknowledgement and the effect are one write, so a request takes effect once.
        draft.update(last_request_id=spec.request.id)
        _carry_out(draft, Action(spec.request.action))


def _carry_out(draft: StatusDraft, action: Action) -> None:
    phase = ON_ACTION[draft.phase].get(action)
    cause = Cause(CauseReason.REQUESTED, action=action)
    if phase is None or (action is Action.RESUME_JOB and draft.job.spec.suspend):
        message = describe_ignored_request(action, draft.phase)
        draft.events.append(JobEvent("Warning", "RequestIgnored", message))
    elif action is Action.RESUME_JOB:
        _resume(draft, Cause(CauseReason.RESUMED, action=action))
    elif action is Action.RESTART_JOB:
        draft.start_attempt(cause)
        draft.update(backoff=None)
        draft.announce("Normal", "Restarting", cause)
    else:
        draft.stop(phase, cause)


def _resume(draft: StatusDraft, cause: Cause) -> None:
    if draft.status.start_time or draft.pods:
        draft.start_attempt(cause, keep_successes=not draft.job.is_gang)
    else:  # It was born suspended, and its first attempt is still to come.
        draft.enter(Phase.PENDING, None)
    draft.update(start_time=None)
    draft.announce("Normal", "Resumed", cause)
