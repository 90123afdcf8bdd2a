"""How many of a job's pods must be placed together."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Self

from gpujob.api.job import Job, dependencies
from gpujob.api.model import Object
from gpujob.api.pods.requests import Amounts, add_up
from gpujob.api.types.status import Status
from gpujob.api.units import format_quantity


@dataclass(frozen=True)
class Quorum:
    """The size of a job's gang, and what each task must give to it."""

    size: int
    minimums: dict[str, int]
    """By task, how many pods it needs. Only the tasks that start with the gang are here."""
    unfinished: dict[str, int]
    """The pods that could still count: not finished, and not held back by `dependsOn`."""

    @classmethod
    def of(cls, job: Job, status: Status | None = None, starting: Collection[str] = ()) -> Self:
        """The job's quorum now. A finished pod never comes back, so only the rest count.

        `starting` names tasks whose pods are about to be created, and so are not held back.
        """
        stored = {task.name: task for task in status.tasks} if status else {}
        unfinished = {}
        for name, task in job.tasks.items():
            seen = stored.get(name)
            begun = name in starting or (seen and (seen.created_indexes or seen.replacing_indexes))
            finished = seen.succeeded + seen.failed if seen else 0
            released = begun or not dependencies(task)
            unfinished[name] = max(0, task.replicas - finished) if released else 0
        minimums = {
            name: min(task.gang_minimum, unfinished[name])
            for name, task in job.tasks.items()
            if not dependencies(task)
        }
        size = _full_size(job)
        if _may_shrink(job, status or job.stored.status):
            size = min(size, job.min_replicas)
        if has_finished_pods(status):
            size = max(1, min(size, sum(unfinished.values())))
        return cls(size, minimums if job.is_gang else {}, unfinished)

    @property
    def binds_tasks(self) -> bool:
        """Whether each task must reach its own minimum.

        As in Volcano, a size below the sum of the tasks' minimums says that any pods will do.
        """
        return self.size >= sum(self.minimums.values())

    def is_met(self, placed: Mapping[str, int]) -> bool:
        short = any(placed.get(task, 0) < count for task, count in self.minimums.items())
        return sum(placed.values()) >= self.size and not (short and self.binds_tasks)

    def members(self, order: Collection[str] | None = None) -> dict[str, int]:
        """How many pods each task gives: its minimum if that binds, then spare ones in `order`."""
        counts = dict(self.minimums) if self.binds_tasks else {}
        for task in order or self.unfinished:
            room = self.size - sum(counts.values())
            counts[task] = min(self.unfinished[task], counts.get(task, 0) + room)
        return {task: count for task, count in counts.items() if count}


def _may_shrink(job: Job, status: Status | None) -> bool:
    has_fallen_back = status and status.spares and status.spares.fallback
    return job.min_replicas < job.spec.total_replicas and not has_fallen_back


def _full_size(job: Job) -> int:
    """How many pods must be placed together, before any has finished."""
    if not job.is_gang:
        return 1
    gang = job.spec.scheduling.gang if job.spec.scheduling else None
    if gang and gang.min_count:
        return gang.min_count
    first = [task for task in job.tasks.values() if not dependencies(task)]
    if not job.spec.min_available and any(task.scheduling for task in job.spec.tasks):
        return max(1, sum(task.gang_minimum for task in first))
    # Pods that wait for the gang cannot be in it.
    return max(1, min(job.min_available, sum(task.replicas for task in first)))


def has_finished_pods(status: Status | None) -> bool:
    return status is not None and any(task.succeeded or task.failed for task in status.tasks)


def is_composite(job: Job) -> bool:
    """Whether some task has scheduling rules or a minimum of its own."""
    return any(task.scheduling or task.min_available is not None for task in job.spec.tasks)


def total(counts: Mapping[str, int], per_pod: Mapping[str, Amounts], before: Object) -> Object:
    """The pods' needs as quantities. A key of `before` becomes 0: an apply cannot remove it."""
    amounts = add_up(
        {name: amount * count for name, amount in per_pod[task].items()}
        for task, count in counts.items()
    )
    return quantities(dict.fromkeys(before, Decimal()) | amounts)


def quantities(amounts: Amounts) -> Object:
    return {name: format_quantity(amount) for name, amount in amounts.items()}
