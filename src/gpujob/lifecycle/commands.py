"""`suspend` and `request`: what the user asks of a job. Neither spends a retry."""

from gpujob.api.facts.phases import after_request, after_suspend, pending_request
from gpujob.api.reasons.cause import Cause, CauseReason
from gpujob.api.reasons.messages import describe_ignored_request
from gpujob.api.types.policies import Action
from gpujob.api.types.status import Phase
from gpujob.lifecycle import new_code
from gpujob.lifecycle.plan import Announcement
from gpujob.lifecycle.status_draft import StatusDraft


def follow_commands(draft: StatusDraft) -> None:
    """Apply `spec.suspend`, any request that has not been carried out, and then new code."""
    spec = draft.job.spec
    phase = after_suspend(spec, draft.phase, draft.status.reason)
    if phase is Phase.RESTARTING:
        _resume(draft, Cause(CauseReason.RESUMED))
    elif phase:
        draft.stop(phase, Cause(CauseReason.SUSPENDED))

    if request := pending_request(spec, draft.status):
        # The acknowledgement and the effect are one write, so a request takes effect once.
        draft.update(last_request_id=request.id)
        _carry_out(draft, Action(request.action))
    new_code.follow(draft)


def _carry_out(draft: StatusDraft, action: Action) -> None:
    phase = after_request(draft.job.spec, draft.phase, action)
    cause = Cause(CauseReason.REQUESTED, action=action)
    if phase is None:
        message = describe_ignored_request(action, draft.phase)
        draft.events.append(Announcement("Warning", "RequestIgnored", message))
    elif action is Action.RESUME_JOB:
        _resume(draft, Cause(CauseReason.RESUMED, action=action))
    elif action is Action.RESTART_JOB:
        draft.restart_at_once(new_code.as_cause(draft) or cause)
    else:
        draft.stop(phase, cause)


def _resume(draft: StatusDraft, cause: Cause) -> None:
    if draft.status.start_time or draft.pods:
        draft.start_attempt(cause, keep_successes=not draft.job.is_gang)
    else:  # It was born suspended, and its first attempt is still to come.
        draft.enter(Phase.PENDING, None)
    draft.update(start_time=None, excluded_nodes=())
    draft.announce("Normal", "Resumed", cause)
