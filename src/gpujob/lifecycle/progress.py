"""Brings an active job up to date with its pods."""

from datetime import datetime

from gpujob.api.policies import Event
from gpujob.api.status import Phase
from gpujob.api.units import seconds
from gpujob.lifecycle import dependencies, policies, success, timeouts
from gpujob.lifecycle.incidents import Success, endings
from gpujob.lifecycle.status_draft import Ledger


def take_roll(ledger: Ledger) -> None:
    """Note the pods that have appeared. One that is already on its way out never counted."""
    for roster in ledger.rosters.values():
        roster.created.update(
            index
            for index, pod in roster.pods.items()
            if index < roster.spec.replicas and index not in roster.replacing and not pod.deleted
        )


def follow_pods(ledger: Ledger) -> None:
    """Each step may end the attempt, and then the later ones have nothing to say."""
    attempt = ledger.status.attempt
    deadline = _deadline(ledger)
    for ending in endings(ledger):
        if deadline and ending.time > deadline:
            break
        if not ending.roster.is_open(ending.index):
            continue  # An earlier incident's action has taken it along.
        if isinstance(ending, Success):
            ledger.close(ending.roster, ending.index, ending.roster.succeeded)
            timeouts.task_completed(ledger, ending.roster)
            success.succeed_early(ledger)
        elif ending.event is Event.POD_FAILED:
            policies.on_failure(ledger, ending)
        else:
            policies.on_disruption(ledger, ending)
    for check in timeouts.CHECKS:
        for roster in ledger.rosters.values():
            if ledger.is_in(attempt):
                check(ledger, roster)
    timeouts.stalled(ledger)
    for verdict in (success.succeed_early, success.judge, success.fail_if_stuck):
        if ledger.is_in(attempt):
            verdict(ledger)
    if ledger.phase.is_active and deadline and ledger.has_come(deadline):
        limit = ledger.job.spec.active_deadline_seconds
        ledger.stop(Phase.FAILED, "DeadlineExceeded", f"Ran past activeDeadlineSeconds ({limit})")


def settle_active_phase(ledger: Ledger, *, restart_is_over: bool) -> None:
    if ledger.phase is Phase.RESTARTING and not restart_is_over:
        return
    if not ledger.job.replicas:
        running = ledger.phase is Phase.RUNNING
    else:
        running = ledger.job.stored.status is not None and _has_quorum(ledger)
    ledger.update(phase=Phase.RUNNING if running else Phase.PENDING, reason="")
    if running and not ledger.status.running_time:
        ledger.update(running_time=ledger.second)


def _has_quorum(ledger: Ledger) -> bool:
    """Whether `minAvailable` pods have started, leaving out stages that come after them."""
    rosters = ledger.rosters.values()
    started = sum(
        len(roster.succeeded)
        + len(roster.failed)
        + sum(pod.phase != "Pending" for pod in roster.open_pods())
        for roster in rosters
    )
    later = dependencies.later_stages(ledger)
    present = sum(roster.replicas for roster in rosters if roster.name not in later)
    return started >= max(1, min(ledger.job.min_available, present))


def _deadline(ledger: Ledger) -> datetime | None:
    limit, start = ledger.job.spec.active_deadline_seconds, ledger.status.start_time
    return None if limit is None or start is None else start + seconds(limit)
