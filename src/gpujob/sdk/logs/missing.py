"""Says which logs are not there, since silence would look like a rank that printed nothing."""

from collections.abc import Collection

from gpujob.api.facts.phases import has_run
from gpujob.api.facts.privacy import is_log_private
from gpujob.api.job import Job
from gpujob.api.types.resource import GpuJob
from gpujob.api.units import format_indexes
from gpujob.sdk.logs.lines import Gap, Selection, Source


def of_pods(job: GpuJob, selection: Selection, found: Collection[Source]) -> Gap | None:
    """A gap that names the latest attempt's pods that have no log, if there are any.

    While the attempt goes on, a pod without a result may be yet to start, and is not named.
    """
    status = job.status
    if not status or not (found or has_run(job) or status.failures):
        return None  # Nothing has run, as the phase and its message say.
    absent = _absent(job, selection, found)
    if status.phase.is_active:
        ended = {task.name: task.ended_indexes for task in status.tasks}
        absent = {task: indexes & ended.get(task, set()) for task, indexes in absent.items()}
    if not (names := _names(absent)):
        return None
    why = "deleted" if status.phase.is_active else "deleted, or never started"
    return Gap(None, f"{job.name} has no log of {names}: {why}")


def of_attempt(
    job: GpuJob,
    selection: Selection,
    found: Collection[Source],
    attempt: int,
    *,
    is_forbidden: bool,
) -> Gap | None:
    """A gap that names the pods with no log in one attempt, and says why."""
    is_latest = not job.status or attempt == job.status.attempt
    gap = of_pods(job, selection, found) if is_latest else None
    if is_forbidden and (is_latest or _names(_absent(job, selection, found))):
        why = "what restarts kept is in a Secret, and you may not get Secrets"
        return Gap(None, f"{gap}; {why}" if gap else f"{job.name}: {why}")
    if is_latest:
        return gap
    absent = _absent(job, selection, found)
    if not (names := _names(absent)) and any(map(selection.has_source, found)):
        return None
    view = Job(job)
    if all(is_log_private(view, task) for task in [t for t in absent if absent[t]] or view.tasks):
        why = "its log excerpts are turned off"
    elif found:
        why = "a restart keeps only those of the first cause and of rank 0"
    else:
        why = "none could be kept, or they have made room for later attempts'"
    return Gap(
        None, f"{job.name} has no log of {names or 'those pods'} in attempt {attempt}: {why}"
    )


def lacks_some(job: GpuJob, selection: Selection, found: Collection[Source]) -> bool:
    """Whether a pod that was asked for has no log among these."""
    return any(_absent(job, selection, found).values())


def _absent(stored: GpuJob, selection: Selection, found: Collection[Source]) -> dict[str, set[int]]:
    """By task, the indexes that were asked for and have no log."""
    tasks = Job(stored).tasks
    absent = {
        name: set(range(task.replicas)) - {source.index for source in found if source.task == name}
        for name, task in tasks.items()
        if not selection.tasks or name in selection.tasks
    }
    if not selection.ranks:
        return absent
    if len(tasks) == 1:
        return {name: indexes & set(selection.ranks) for name, indexes in absent.items()}
    # Unless all chosen ranks were found, name every absent pod. A plugin may number the ranks
    # across tasks, and a pod's rank has gone with it.
    seen = {source.rank for source in found if selection.has_source(source)}
    return {} if seen.issuperset(selection.ranks) else absent


def _names(absent: dict[str, set[int]]) -> str:
    """Pods' names as `--fold` writes them, such as `worker-{0-3}`."""
    return ", ".join(
        f"{task}-{{{format_indexes(indexes)}}}" if len(indexes) > 1 else f"{task}-{min(indexes)}"
        for task, indexes in absent.items()
        if indexes
    )
