"""Decides whether a job may start, given its `after` and `concurrency`.

The status records that it may, in a write of its own. Only a stored turn allows pods, so the
sequence holds across a restart of the controller, and outlives the jobs that were waited for.
"""

from gpujob.api.facts.outputs import inputs_from
from gpujob.api.facts.phases import current_phase
from gpujob.api.names import KIND
from gpujob.api.reasons.cause import Cause, CauseReason
from gpujob.api.reasons.waiting import Waiting, WaitReason
from gpujob.api.types.resource import GpuJob
from gpujob.api.types.sequence import After
from gpujob.api.types.status import Phase, Status, SweepProgress
from gpujob.api.units import format_indexes, parse_indexes
from gpujob.lifecycle.status_draft import StatusDraft


def awaited(job: GpuJob, status: Status | None) -> list[After]:
    """The entries of `after` that are not met yet. None once the run has begun, whatever edits."""
    if not job.spec.after or (status and status.start_time):
        return []
    done = status.predecessors_done if status else ()
    return [after for after in job.spec.after if after.job not in done]


def waits_for_others(job: GpuJob) -> bool:
    """Whether its stored status says that it waits for other jobs, or for its turn."""
    lacks_turn = job.spec.concurrency and not (job.status and job.status.has_turn)
    return bool(lacks_turn or awaited(job, job.status))


def must_wait(draft: StatusDraft) -> bool:
    """Whether this pass may create no pod.

    The draft counts too: in the pass that starts a new run, the stored status is the last run's.
    """
    return waits_for_others(draft.job.stored) or bool(awaited(draft.job.stored, draft.status))


def is_in_line(job: GpuJob) -> bool:
    """Whether a turn in its concurrency group is all that it waits for."""
    wants_pods = not job.status or job.status.phase.is_active
    gone = job.spec.suspend or job.metadata.deletion_timestamp
    return wants_pods and not gone and waits_for_others(job) and not awaited(job, job.status)


def final_status(job: GpuJob | None) -> Status | None:
    """The status of a job that has finished, unless a later edit may yet revive the job."""
    phase = current_phase(job) if job else None
    return job.status if job and phase and phase.is_final else None


def note_predecessors(draft: StatusDraft) -> None:
    """Record which entries of `after` are met, and fail the job if one never can be.

    A name stands for the job of that name and for every job of the sweep of that name.
    """
    if not (draft.phase.is_active and draft.job.spec.after):
        return
    in_progress = []
    for after in awaited(draft.job.stored, draft.status):
        named = draft.observed.predecessors.get(after.job)
        sweep = draft.observed.sweeps.get(after.job, ())
        for other in (named, *sweep):
            if other and (status := final_status(other)) and not _has_met(other, after):
                draft.stop(Phase.FAILED, _predecessor_failed(other.name, status))
                return
        done = _done_in_sweep(draft, after)
        if len(done) == len(sweep) and (_has_met(named, after) if named else sweep):
            draft.update(
                predecessors_done=(*draft.status.predecessors_done, after.job),
                inputs=(*draft.status.inputs, *inputs_from(after.job, named, sweep)),
            )
        elif done:
            in_progress.append(SweepProgress(after.job, format_indexes(done)))
    draft.update(sweeps_in_progress=tuple(in_progress))


def settle_turn(draft: StatusDraft) -> None:
    """Take or give up the turn, which lasts from before the first pod until the last stops."""
    if not draft.job.spec.concurrency:
        draft.update(has_turn=False)
        return
    is_ready = draft.phase.is_active and not awaited(draft.job.stored, draft.status)
    keeps = is_ready and (draft.status.has_turn or draft.observed.is_next)
    draft.update(has_turn=keeps or bool(draft.held) or any(not p.has_ended for p in draft.pods))


def why_it_waits(draft: StatusDraft) -> Waiting | None:
    """What the job waits for among other jobs, or None if it may start."""
    job = draft.job
    if waits := awaited(job.stored, draft.status):
        if draft.observed.cycle:
            return Waiting(WaitReason.PREDECESSOR_CYCLE, awaited=draft.observed.cycle)
        reasons = (_why_not_met(draft, after) for after in waits)
        return min(reasons, key=lambda why: why.reason != WaitReason.PREDECESSOR_MISSING)
    if (concurrency := job.spec.concurrency) and not draft.status.has_turn:
        return Waiting(WaitReason.CONCURRENCY, name=concurrency.group, limit=concurrency.limit)
    return None


def _why_not_met(draft: StatusDraft, after: After) -> Waiting:
    sweep, done = draft.observed.sweeps.get(after.job, ()), _done_in_sweep(draft, after)
    left = [number for number in range(len(sweep)) if number not in done]
    if any(sweep[number] for number in left):
        return Waiting(WaitReason.PREDECESSOR_SWEEP, name=after.job, condition=after.condition)
    name = f"{after.job}-{left[0]}" if left else after.job
    exists = not left and name in draft.observed.predecessors
    reason = WaitReason.PREDECESSOR if exists else WaitReason.PREDECESSOR_MISSING
    return Waiting(reason, KIND, name, condition=after.condition)


def _has_met(job: GpuJob, after: After) -> bool:
    status = final_status(job)
    return bool(status and (status.phase is Phase.SUCCEEDED or after.condition == "Finished"))


def _done_in_sweep(draft: StatusDraft, after: After) -> set[int]:
    """The numbers of the jobs that have met the condition. Of deleted ones, the status knows."""
    records = (r.done for r in draft.status.sweeps_in_progress if r.sweep == after.job)
    recorded = parse_indexes(next(records, ""))
    return {
        number
        for number, job in enumerate(draft.observed.sweeps.get(after.job, ()))
        if (_has_met(job, after) if job else number in recorded)
    }


def _predecessor_failed(name: str, status: Status) -> Cause:
    """The cause for a job whose predecessor failed.

    It names the first failure of a chain directly, so that no message grows with the chain.
    """
    if (cause := status.cause) and cause.reason == CauseReason.PREDECESSOR_FAILED:
        first_job = cause.first_job or cause.job
        return Cause(cause.reason, job=name, first_job=first_job, detail=cause.detail)
    return Cause(CauseReason.PREDECESSOR_FAILED, job=name, detail=status.message)
