"""How a job ends that is deleted before it has ended."""

from collections.abc import Collection
from datetime import datetime

from gpujob.api.facts.phases import ONCE_PODS_STOP
from gpujob.api.job import Job
from gpujob.api.pods.record import Pod
from gpujob.api.reasons.cause import Cause, CauseReason
from gpujob.api.reasons.messages import status_message
from gpujob.api.types.status import Phase, Status
from gpujob.lifecycle import spares
from gpujob.lifecycle.plan import Observed
from gpujob.lifecycle.status_draft import StatusDraft
from gpujob.lifecycle.timings import Timings


def status_at_deletion(job: Job, pods: Collection[Pod], now: datetime) -> Status:
    """The status for the history: Terminated, with the GPU time that its pods have held so far.

    A job that was only waiting for its pods to stop keeps the outcome that it was about to have.
    """
    draft = StatusDraft(job, Observed(pods=pods), now, Timings())
    if draft.phase in (Phase.COMPLETING, Phase.TERMINATING):
        draft.enter(ONCE_PODS_STOP[draft.phase], draft.status.cause)
    else:
        draft.stop(Phase.TERMINATED, Cause(CauseReason.DELETED))
    spares.settle(draft)
    draft.update(
        message=status_message(draft.status.cause, None),
        gpus=job.gpus,
        tasks=tuple(task_state.to_store() for task_state in draft.task_states.values()),
    )
    return draft.status
