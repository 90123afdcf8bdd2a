"""How long a new status may wait, so that one write can carry many pods' news."""

from collections.abc import Collection
from datetime import timedelta

from msgspec.structs import replace

from gpujob.api.pods.record import Pod
from gpujob.api.types.status import Phase, Status, TaskStatus
from gpujob.api.units import parse_indexes
from gpujob.lifecycle.timings import Timings

_AT_ONCE = timedelta()


def store_within(old: Status | None, new: Status, timings: Timings, *, creating: bool) -> timedelta:
    """How long the write of a new status may be put off, to cover later changes too."""
    if old is None:
        # The first status may wait for the job's first pods. Their names and labels are the same
        # whoever asks, and when.
        return timings.batch_counts if creating and _is_plain(new) else _AT_ONCE
    if _decisions(old) != _decisions(new):
        return _AT_ONCE
    pairs = list(zip(old.tasks, new.tasks, strict=True))
    if any(
        a.created_indexes != b.created_indexes and _must_store(a, b, creating) for a, b in pairs
    ):
        return _AT_ONCE
    if any(a.succeeded_indexes != b.succeeded_indexes for a, b in pairs):
        return _AT_ONCE if creating else timings.batch_successes  # `dependsOn` may rest on it.
    return timings.batch_counts


def says_only_pending(first: Status, pods: Collection[Pod]) -> bool:
    """Whether a job's first status says no more than that its pods have yet to start.

    It may then wait: a pod that vanishes unrecorded is simply made again.
    """
    untouched = all(pod.phase == "Pending" and not pod.deleted and not pod.unplaced for pod in pods)
    return _is_plain(first) and untouched and all(t.pending == t.replicas for t in first.tasks)


def _is_plain(first: Status) -> bool:
    return first.phase is Phase.PENDING and first.attempt == 0 and not first.last_request_id


def _must_store(old: TaskStatus, new: TaskStatus, creating: bool) -> bool:
    """Whether a task's change has to be stored at once.

    New pods are recorded when the last is made. To forget one is a decision to replace it.
    """
    return not creating or not parse_indexes(old.created_indexes) <= parse_indexes(
        new.created_indexes
    )


def _decisions(status: Status) -> Status:
    """The status without what is only news, and could be found out again."""
    tasks = tuple(
        replace(
            t, pending=0, running=0, succeeded=0, failed=0, created_indexes="", succeeded_indexes=""
        )
        for t in status.tasks
    )
    return replace(
        status,
        tasks=tasks,
        message="",
        waiting=None,
        gpu_seconds=None,
        provisioned_generation=0,
        released=False,
    )
