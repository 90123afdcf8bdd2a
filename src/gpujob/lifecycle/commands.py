"""`suspend` and `request`: what the user asks of a job. Neither spends a retry."""

from gpujob.api.policies import Action
from gpujob.api.status import SUSPENDED, Phase
from gpujob.lifecycle.phases import ON_ACTION
from gpujob.lifecycle.plan import Notice
from gpujob.lifecycle.status_draft import Ledger

_MESSAGES = {
    Action.RESTART_JOB: "Restarting on request",
    Action.RESUME_JOB: "Resuming on request",
    Action.ABORT_JOB: "Aborted on request",
    Action.TERMINATE_JOB: "Terminated on request",
    Action.COMPLETE_JOB: "Completed on request",
}


def follow_commands(ledger: Ledger) -> None:
    spec = ledger.job.spec
    aborted = ledger.phase in (Phase.ABORTING, Phase.ABORTED)
    if spec.suspend and (ledger.phase.is_active or aborted):
        # This takes over an abort too, so that unsetting `suspend` resumes the job either way.
        phase = ledger.phase if aborted else Phase.ABORTING
        ledger.stop(phase, SUSPENDED, "Suspended, until spec.suspend is false")
    elif aborted and ledger.status.reason == SUSPENDED:
        _resume(ledger, "Resuming after suspension")

    if spec.request and spec.request.id != ledger.status.last_request_id:
        # The acknowledgement and the effect are one write, so a request takes effect once.
        ledger.update(last_request_id=spec.request.id)
        _carry_out(ledger, Action(spec.request.action))


def _carry_out(ledger: Ledger, action: Action) -> None:
    phase = ON_ACTION[ledger.phase].get(action)
    if phase is None or (action is Action.RESUME_JOB and ledger.job.spec.suspend):
        message = f"{action} does nothing to a job that is {ledger.phase}"
        ledger.notices.append(Notice("Warning", "RequestIgnored", message))
    elif action is Action.RESUME_JOB:
        _resume(ledger, _MESSAGES[action])
    elif action is Action.RESTART_JOB:
        ledger.start_attempt("Requested", _MESSAGES[action])
        ledger.update(backoff=None)
        ledger.notices.append(Notice("Normal", "Restarting", _MESSAGES[action]))
    else:
        ledger.stop(phase, "Requested", _MESSAGES[action])


def _resume(ledger: Ledger, message: str) -> None:
    if ledger.status.start_time or ledger.pods:
        ledger.start_attempt("Resumed", message, keep_successes=not ledger.job.is_gang)
    else:  # It was born suspended, and its first attempt is still to come.
        ledger.enter(Phase.PENDING, "", "")
    ledger.update(start_time=None)
    ledger.notices.append(Notice("Normal", "Resumed", message))
