"""What an edit to the spec does to a job."""

from gpujob.api.job import Job
from gpujob.lifecycle.plan import Notice, Obstacle
from gpujob.lifecycle.status_draft import Ledger


def without_refused_scaling(job: Job, obstacle: Obstacle | None) -> Job:
    """A size that cannot be had is not taken on, so that undoing the edit changes nothing."""
    status = job.stored.status
    if obstacle and obstacle.kind == "mistake" and status and status.tasks:
        return job.resized({task.name: task.replicas for task in status.tasks})
    return job


def follow_edits(ledger: Ledger) -> None:
    job = ledger.job
    if ledger.status.revision != job.revision:
        _start_new_run(ledger)
    elif ledger.phase.is_final:
        return
    elif ledger.phase.is_active and _pods_are_outdated(ledger):
        _restart(ledger, "Scaled", "Restarting, because every pod depends on the job's size")
    elif _pods_are_outdated(ledger):  # What succeeded at another size has not done this work.
        for roster in ledger.rosters.values():
            roster.forget(set(roster.succeeded))
    for roster in ledger.rosters.values():
        ledger.resize(roster)


def _start_new_run(ledger: Ledger) -> None:
    _restart(ledger, "Edited", "Starting a new run, because image, command or gpus changed")
    ledger.update(
        revision=ledger.job.revision,
        retry_count=0,
        disruption_count=0,
        start_time=None,
        completion_time=None,
        backoff=None,
        provisioned_generation=0,
        released=False,
    )


def _pods_are_outdated(ledger: Ledger) -> bool:
    job, rosters = ledger.job, ledger.rosters.values()
    if job.stored.status is None:
        # The first pods were made with no record, so only they can say what they were made for.
        return any(pod.revision != job.pod_revision for pod in ledger.pods)
    before = job.layout([roster.replicas for roster in rosters])
    return before != job.layout([roster.spec.replicas for roster in rosters])


def _restart(ledger: Ledger, reason: str, message: str) -> None:
    ledger.start_attempt(reason, message)
    ledger.notices.append(Notice("Normal", reason, message))
