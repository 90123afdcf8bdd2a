"""New code, a new command or another `setup` within a run. Each takes an attempt, and no retry."""

from gpujob.api.reasons.cause import Cause, CauseReason
from gpujob.lifecycle.status_draft import StatusDraft


def as_cause(draft: StatusDraft) -> Cause | None:
    """The cause for a restart, if the spec no longer says what this attempt runs."""
    is_new = _is_recorded(draft) and draft.status.program != draft.job.program
    return Cause(CauseReason.NEW_CODE) if is_new else None


def follow(draft: StatusDraft) -> None:
    """Start that attempt, before any pod is made or ordered from the new spec."""
    if not draft.phase.keeps_pods:
        return  # A job that is resumed gets a new attempt anyway.
    if cause := as_cause(draft):
        draft.restart_at_once(cause)
    elif not _is_recorded(draft):
        draft.record_program()


def _is_recorded(draft: StatusDraft) -> bool:
    """Whether the status says what runs. A new job's does not, nor does an earlier release's."""
    return bool(draft.job.stored.status and (draft.status.snapshot or not draft.job.spec.code))
