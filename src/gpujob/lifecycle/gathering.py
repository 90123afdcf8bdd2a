"""How long a new status may wait, so that one write can carry many pods' news."""

from datetime import timedelta

from msgspec.structs import replace

from gpujob.api.status import Phase, Status, TaskStatus
from gpujob.api.units import parse_indexes
from gpujob.lifecycle.timings import Timings

_AT_ONCE = timedelta()


def store_within(old: Status | None, new: Status, timings: Timings, *, creating: bool) -> timedelta:
    if old is None:
        # A job's first pods go first. Their names and labels are the same whoever asks, and when.
        plain = new.phase is Phase.PENDING and new.attempt == 0
        return timings.gather_counts if creating and plain else _AT_ONCE
    if _decisions(old) != _decisions(new):
        return _AT_ONCE
    pairs = list(zip(old.tasks, new.tasks, strict=True))
    if any(
        a.created_indexes != b.created_indexes and _must_store(a, b, creating) for a, b in pairs
    ):
        return _AT_ONCE
    if any(a.succeeded_indexes != b.succeeded_indexes for a, b in pairs):
        return _AT_ONCE if creating else timings.gather_successes  # `dependsOn` may rest on it.
    return timings.gather_counts


def _must_store(old: TaskStatus, new: TaskStatus, creating: bool) -> bool:
    """New pods are recorded when the last is made. A forgotten one is a decision to replace it."""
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
        status, tasks=tasks, message="", gpu_seconds=None, provisioned_generation=0, released=False
    )
