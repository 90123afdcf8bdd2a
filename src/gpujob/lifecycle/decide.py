"""One decision about one job, from its stored state and its pods."""

from dataclasses import replace
from datetime import datetime
from typing import Literal

from gpujob.api.job import Job
from gpujob.api.status import Phase
from gpujob.api.units import seconds
from gpujob.lifecycle import creation, messages, progress, success, teardown
from gpujob.lifecycle.commands import follow_commands
from gpujob.lifecycle.conditions import conditions
from gpujob.lifecycle.edits import follow_edits, without_refused_scaling
from gpujob.lifecycle.incidents import note_late_ties
from gpujob.lifecycle.phases import ONCE_PODS_STOP
from gpujob.lifecycle.plan import Notice, Observed, Plan
from gpujob.lifecycle.status_batching import says_only_pending, store_within
from gpujob.lifecycle.status_draft import Ledger
from gpujob.lifecycle.timings import Timings

_MOST_NOTICES = 3
_MAX_MESSAGE = 1024
_DEFAULT_TIMINGS = Timings()


def decide(
    job: Job, observed: Observed, now: datetime, timings: Timings = _DEFAULT_TIMINGS
) -> Plan:
    if job.stored.metadata.deletion_timestamp:
        return Plan()  # The garbage collector takes it from here.
    ledger = Ledger(without_refused_scaling(job, observed.obstacle), observed, now, timings)
    if ledger.phase.is_active:
        progress.take_roll(ledger)
    # The user's word comes first: a pod that dies as its job is suspended is no incident.
    follow_edits(ledger)
    if job.spec.suspend and ledger.phase.is_active and job.stored.status:
        success.finish_if_done(ledger)
    follow_commands(ledger)
    if ledger.phase.is_active:
        ledger.update(start_time=ledger.status.start_time or ledger.second)
        creation.heed_obstacle(ledger)
    # Every job is seen to be Pending first, however quick its pods.
    if ledger.phase.is_active and job.stored.status:
        progress.follow_pods(ledger)
    plan, namesake = _run(ledger) if ledger.phase.is_active else (_wind_down(ledger), None)
    return _conclude(ledger, plan, namesake)


def _run(ledger: Ledger) -> tuple[Plan, str | None]:
    creation.heed_placement(ledger)
    creation.forget_replaced(ledger)
    held = bool(creation.old_pods(ledger)) | creation.is_backing_off(ledger)
    replacing = any(roster.replacing for roster in ledger.rosters.values())
    progress.settle_active_phase(ledger, restart_is_over=not held and not replacing)

    generation = ledger.job.stored.metadata.generation
    if ledger.observed.provisioned:
        ledger.update(provisioned_generation=generation)
    slots = [] if held or creation.awaits_placement(ledger) else creation.wanted(ledger)
    namesake = creation.namesake_in_the_way(ledger, slots)
    if namesake or creation.is_blocked(ledger):
        return Plan(), namesake
    outdated = ledger.status.provisioned_generation != generation
    return Plan(provision=bool(slots) or (outdated and not held), create=tuple(slots)), None


def _wind_down(ledger: Ledger) -> Plan:
    if ledger.phase in ONCE_PODS_STOP and not teardown.unwanted(ledger):
        status = ledger.status
        ledger.enter(ONCE_PODS_STOP[ledger.phase], status.reason, messages.cause_in(status.message))
    if not ledger.phase.is_final:
        return Plan()
    ledger.update(released=ledger.status.released or ledger.observed.released)
    ttl, finished = ledger.job.spec.ttl_seconds_after_finished, ledger.status.completion_time
    expired = ttl is not None and finished is not None and ledger.has_come(finished + seconds(ttl))
    return Plan(release=not ledger.status.released, delete_job=expired)


def _conclude(ledger: Ledger, plan: Plan, namesake: str | None) -> Plan:
    """Add what every phase does about unwanted pods, and write the status out."""
    job, old = ledger.job, ledger.job.stored.status
    note_late_ties(ledger)
    to_stop, unstoppable = teardown.half_failed(ledger)
    overdue = teardown.overdue(ledger)
    stranded, half_deleted = teardown.stranded(ledger, overdue), teardown.half_deleted(ledger)
    if ledger.phase not in (Phase.PENDING, Phase.RESTARTING):
        ledger.update(given_back=None)
    ledger.update(message=messages.explain(ledger, overdue, namesake)[:_MAX_MESSAGE])
    ledger.update(
        gpus=job.gpus,
        observed_generation=job.stored.metadata.generation,
        tasks=tuple(roster.to_store() for roster in ledger.rosters.values()),
        timers=ledger.timers.to_store(),
        conditions=conditions(ledger),
    )
    new = ledger.status
    if (new.phase.is_final or new.phase is Phase.ABORTED) and not (old and old.phase is new.phase):
        kind: Literal["Normal", "Warning"] = "Warning" if new.phase is Phase.FAILED else "Normal"
        ledger.notices.append(Notice(kind, new.phase, new.message))
    return replace(
        plan,
        status=None if new == old else new,
        store_within=store_within(old, new, ledger.timings, creating=bool(plan.create)),
        says_only_pending=old is None and says_only_pending(new, ledger.pods),
        notices=tuple(ledger.notices[-_MOST_NOTICES:]),
        delete=(*(pod for pod in teardown.unwanted(ledger) if not pod.deleted), *unstoppable),
        force_delete=(*stranded, *half_deleted),
        stop=tuple(to_stop),
        wake_at=min(
            filter(None, [*ledger.wake_times, ledger.timers.next_deadline()]), default=None
        ),
    )
