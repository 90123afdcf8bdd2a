"""One decision about one job, from its stored state and its pods."""

from dataclasses import replace
from datetime import datetime
from typing import Literal, TypeVar

from msgspec import Struct, structs

from gpujob.api.facts.phases import ONCE_PODS_STOP
from gpujob.api.job import Job
from gpujob.api.reasons.messages import status_message
from gpujob.api.reasons.waiting import Waiting
from gpujob.api.types.status import Phase
from gpujob.api.units import seconds
from gpujob.lifecycle import (
    creation,
    hold,
    hub,
    in_place,
    progress,
    sequencing,
    spares,
    success,
    teardown,
)
from gpujob.lifecycle.commands import follow_commands
from gpujob.lifecycle.conditions import conditions
from gpujob.lifecycle.edits import follow_edits, without_refused_scaling
from gpujob.lifecycle.incidents import note_late_ties
from gpujob.lifecycle.plan import Announcement, Observed, Plan
from gpujob.lifecycle.status_batching import says_only_pending, store_within
from gpujob.lifecycle.status_draft import StatusDraft
from gpujob.lifecycle.timings import Timings
from gpujob.lifecycle.waiting import why_waiting

_MOST_EVENTS = 3
_MAX_MESSAGE = 1024
_DEFAULT_TIMINGS = Timings()

S = TypeVar("S", bound=Struct)


def decide(
    job: Job, observed: Observed, now: datetime, timings: Timings = _DEFAULT_TIMINGS
) -> Plan:
    """The job's next status, and what to do to its pods."""
    if job.stored.metadata.deletion_timestamp:
        return Plan()  # The garbage collector takes it from here.
    draft = StatusDraft(without_refused_scaling(job, observed.obstacle), observed, now, timings)
    spares.note_fallback(draft)
    if draft.phase.is_active:
        progress.note_created_pods(draft)
        in_place.follow_supervisors(draft)
    # The user's word comes first: a pod that dies as its job is suspended is no incident.
    follow_edits(draft)
    if job.spec.suspend and draft.phase.is_active and job.stored.status:
        success.finish_if_done(draft)
    follow_commands(draft)
    sequencing.note_predecessors(draft)
    if draft.phase.is_active:
        if not sequencing.must_wait(draft):  # No deadline runs before its turn.
            draft.update(start_time=draft.status.start_time or draft.second)
        creation.apply_obstacle(draft)
    # Every job is seen to be Pending first, however quick its pods.
    if draft.phase.is_active and job.stored.status:
        progress.follow_pods(draft)
    plan, namesake = _run(draft) if draft.phase.is_active else (_wind_down(draft), None)
    return _conclude(draft, plan, namesake)


def _run(draft: StatusDraft) -> tuple[Plan, str | None]:
    """The plan for an active job, and the name of another job's pod that is in its way."""
    creation.apply_placement(draft)
    creation.forget_replaced(draft)
    in_place.keep_pods(draft)
    hub.settle(draft)
    is_delayed = bool(creation.pods_in_the_way(draft)) | creation.is_backing_off(draft)
    replacing = any(task_state.replacing for task_state in draft.task_states.values())
    progress.settle_active_phase(draft, restart_is_over=not (is_delayed or replacing or draft.kept))
    spares.settle(draft)

    if sequencing.must_wait(draft):
        return Plan(), None
    generation = draft.job.stored.metadata.generation
    if draft.observed.provisioned:
        draft.update(provisioned_generation=generation)
    # Pods that stay join first, so that a new one finds its group complete.
    waits = is_delayed or draft.kept or creation.awaits_placement(draft)
    slots = [] if waits else creation.wanted(draft)
    namesake = creation.namesake_in_the_way(draft, slots)
    # If ranks may have moved, write the side objects again: their host lists name the pods that
    # hold the ranks.
    may_have_moved = bool(draft.kept) and draft.job.asks_to_move_ranks
    if namesake or creation.is_blocked(draft):
        return Plan(provision=may_have_moved), namesake
    outdated = draft.status.provisioned_generation != generation
    provision = bool(slots) or (outdated and not is_delayed) or may_have_moved
    plan = Plan(provision=provision, create=tuple(slots), create_spares=spares.to_create(draft))
    return plan, None


def _wind_down(draft: StatusDraft) -> Plan:
    """The plan for a job that wants no pods, or no more than those that it holds."""
    in_place.stop_gathering(draft)
    hold.settle(draft)
    if draft.held:
        hub.settle(draft)
    spares.settle(draft)
    if draft.pods and not draft.job.stored.status:  # A job's first pods go before its status.
        draft.update(scheduler=draft.observed.placement.scheduler, start_time=draft.second)
    if draft.phase in ONCE_PODS_STOP and not teardown.unwanted(draft):
        draft.enter(ONCE_PODS_STOP[draft.phase], draft.status.cause)
    if not draft.phase.is_final:
        return Plan()
    draft.update(released=draft.status.released or draft.observed.released)
    ttl, finished = draft.job.spec.ttl_seconds_after_finished, draft.status.completion_time
    expired = ttl is not None and finished is not None and draft.has_come(finished + seconds(ttl))
    return Plan(release=not draft.status.released, delete_job=expired)


def _conclude(draft: StatusDraft, plan: Plan, namesake: str | None) -> Plan:
    """Add what every phase does about unwanted pods, and write the status out."""
    job, old = draft.job, draft.job.stored.status
    note_late_ties(draft)
    sequencing.settle_turn(draft)
    to_stop, to_delete = teardown.stop_or_delete(draft)
    overdue = teardown.overdue(draft)
    stranded, half_deleted = teardown.stranded(draft, overdue), teardown.half_deleted(draft)
    if draft.phase not in (Phase.PENDING, Phase.RESTARTING):
        draft.update(given_back=None)
    _explain(draft, why_waiting(draft, overdue, namesake))
    draft.update(
        gpus=job.gpus,
        gpu_resources=job.added_gpus,
        claimed_devices=job.claimed_devices,
        observed_generation=job.stored.metadata.generation,
        tasks=tuple(task_state.to_store() for task_state in draft.task_states.values()),
        timers=draft.timers.to_store(),
        conditions=conditions(draft),
    )
    new = draft.status
    is_at_rest = new.phase.is_final or new.phase in (Phase.ABORTED, Phase.HELD)
    if is_at_rest and not (old and old.phase is new.phase):
        is_bad = new.phase in (Phase.FAILED, Phase.HELD)
        kind: Literal["Normal", "Warning"] = "Warning" if is_bad else "Normal"
        draft.events.append(Announcement(kind, new.phase, new.message))
    return replace(
        plan,
        status=None if new == old else new,
        store_within=store_within(old, new, draft.timings, creating=bool(plan.create)),
        says_only_pending=old is None and says_only_pending(new, draft.pods),
        events=tuple(draft.events[-_MOST_EVENTS:]),
        delete=tuple(to_delete),
        force_delete=(*stranded, *half_deleted, *teardown.unkillable(draft)),
        stop=tuple(to_stop),
        orders=(*in_place.orders(draft), *hold.orders(draft)),
        wake_at=min(filter(None, [*draft.wake_times, draft.timers.next_deadline()]), default=None),
    )


def _explain(draft: StatusDraft, waiting: Waiting | None) -> None:
    cause = draft.status.cause
    if cause or draft.phase.is_active:  # A job that an earlier release stopped keeps its words.
        draft.update(
            message=status_message(cause, waiting)[:_MAX_MESSAGE],
            cause=cause and _cut_short(cause),
            waiting=waiting and _cut_short(waiting),
        )


def _cut_short(reason: S) -> S:
    """Limit the texts in a reason, since other systems' words may be of any length."""
    values = {name: getattr(reason, name) for name in reason.__struct_fields__}
    texts = {name: v[:_MAX_MESSAGE] for name, v in values.items() if isinstance(v, str) and v}
    parts = {name: _cut_short(v) for name, v in values.items() if isinstance(v, Struct)}
    return structs.replace(reason, **texts, **parts)
