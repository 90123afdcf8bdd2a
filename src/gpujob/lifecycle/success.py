"""When a job has succeeded, and when it no longer can."""

from gpujob.api.job import Job
from gpujob.api.status import Phase
from gpujob.lifecycle import dependencies
from gpujob.lifecycle.status_draft import Ledger
from gpujob.lifecycle.task_state import Roster


def is_enough(job: Job, successes: dict[str, int]) -> bool:
    total = sum(successes.values())
    if job.spec.min_success:
        return total >= job.spec.min_success
    # As in Volcano, a job minimum below the tasks' own says that any pods will do.
    if job.min_available >= sum(task.minimum for task in job.tasks.values()) and any(
        successes[name] < task.minimum for name, task in job.tasks.items()
    ):
        return False
    return total >= job.min_available


def survives_loss_of(ledger: Ledger, loser: Roster | None) -> bool:
    """Whether success is still within reach if one more of this task's pods fails."""
    at_best = _at_best(ledger, loser)
    for name in dependencies.never_released(ledger.job, at_best):
        roster = ledger.rosters[name]
        at_best[name] = len(roster.created - roster.failed) - (roster is loser)
    return is_enough(ledger.job, at_best)


def _at_best(ledger: Ledger, loser: Roster | None = None) -> dict[str, int]:
    rosters = ledger.rosters.items()
    return {name: r.replicas - len(r.failed) - (r is loser) for name, r in rosters}


def finish_if_done(ledger: Ledger) -> None:
    """Before suspending a job: work that is complete must not be thrown away and run again."""
    for roster in ledger.rosters.values():
        for pod in roster.open_pods():
            if pod.phase == "Succeeded" and not pod.disruption:
                ledger.close(roster, pod.index, roster.succeeded)
    succeed_early(ledger)
    if ledger.phase.is_active and all(
        r.is_complete or not r.replicas for r in ledger.rosters.values()
    ):
        judge(ledger)


def fail_if_stuck(ledger: Ledger) -> None:
    """Even under Ignore: pods that wait for a task which can never start would run for ever."""
    rosters = ledger.rosters
    if not any(roster.failed for roster in rosters.values()):
        return
    never = dependencies.never_released(ledger.job, _at_best(ledger))
    stuck = [name for name, roster in rosters.items() if name in never and roster.missing()]
    if stuck and not survives_loss_of(ledger, None):
        message = f"Task {stuck[0]} can never start, because pods that it depends on have failed"
        ledger.stop(Phase.FAILED, "DependencyFailed", message)


def succeed_early(ledger: Ledger) -> None:
    """`minSuccess` does not wait for the other pods."""
    needed = ledger.job.spec.min_success
    successes = sum(len(roster.succeeded) for roster in ledger.rosters.values())
    if needed and successes >= needed and ledger.phase.is_active:
        ledger.stop(Phase.SUCCEEDED, "MinSuccess", f"Reached minSuccess ({needed})")


def judge(ledger: Ledger) -> None:
    """Finish a job that has nothing running and nothing left that could start."""
    job, rosters = ledger.job, ledger.rosters.values()
    if not job.replicas or any(
        roster.open
        or roster.replacing
        or (len(roster.created) < roster.replicas and not dependencies.awaited(ledger, roster))
        for roster in rosters
    ):
        return
    successes = {roster.name: len(roster.succeeded) for roster in rosters}
    tally = f"{sum(successes.values())} of {job.replicas} pod{'s' * (job.replicas > 1)} succeeded"
    if is_enough(job, successes):
        ledger.stop(Phase.SUCCEEDED, "PodsSucceeded", tally)
        return
    short = next((r for r in rosters if len(r.succeeded) < r.spec.minimum), None)
    if job.spec.min_success or job.is_short_form or not short:
        need = f"the job needs {job.spec.min_success or job.min_available}"
    else:
        need = f"task {short.name} has {len(short.succeeded)} of the {short.spec.minimum} it needs"
    ledger.stop(Phase.FAILED, "TooFewSucceeded", f"{tally}, and {need}")
