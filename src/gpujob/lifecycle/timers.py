"""Stored deadlines.

A timer runs only while each decision asks for it anew. One whose cause has passed is not asked
for, and so is not stored again: there is no cancelling to forget.
"""

from collections import defaultdict
from collections.abc import Container, Iterable
from datetime import datetime, timedelta

from gpujob.api.types.status import Timer
from gpujob.api.units import format_indexes, parse_indexes

WHOLE_TASK = -1
_MOST_DEADLINES = 4  # For one cause in one task, so that the status stays small.


class Timers:
    def __init__(self, stored: Iterable[Timer], now: datetime) -> None:
        self._now = now
        self._stored = {
            (timer.cause, timer.task, index): timer.deadline
            for timer in stored
            for index in parse_indexes(timer.indexes) or [WHOLE_TASK]
        }
        self._running: dict[tuple[str, str, int], datetime] = {}

    def expired(self, cause: str, task: str, index: int, delay: timedelta) -> bool:
        """Whether the cause has held for `delay`. If not, its timer starts or goes on."""
        if not delay:
            return True
        key = (cause, task, index)
        deadline = self._stored.get(key) or _whole_second_after(self._now + delay)
        if deadline > self._now:
            self._running[key] = deadline
        return deadline <= self._now

    def has_run_out(self, cause: str, task: str, delay: timedelta) -> bool:
        """Like `expired`, but the timer stays after its deadline, for work of many passes."""
        key = (cause, task, WHOLE_TASK)
        self._running[key] = self._stored.get(key) or _whole_second_after(self._now + delay)
        return self._running[key] <= self._now

    def is_stored(self, cause: str, task: str, index: int) -> bool:
        return (cause, task, index) in self._stored

    def stored_for(self, cause: str) -> list[tuple[str, int]]:
        return sorted((task, index) for kind, task, index in self._stored if kind == cause)

    def cancel(self, task: str, indexes: Container[int]) -> None:
        for timers in (self._stored, self._running):
            for key in [key for key in timers if key[1] == task and key[2] in indexes]:
                del timers[key]

    def clear(self) -> None:
        self._stored.clear()
        self._running.clear()

    def next_deadline(self) -> datetime | None:
        return min((time for time in self._running.values() if time > self._now), default=None)

    def to_store(self) -> tuple[Timer, ...]:
        groups: dict[tuple[str, str], dict[datetime, set[int]]] = defaultdict(dict)
        for (cause, task, index), deadline in self._running.items():
            groups[cause, task].setdefault(deadline, set()).add(index)
        timers = []
        for (cause, task), by_deadline in sorted(groups.items()):
            deadlines = sorted(by_deadline)
            # The surplus waits for the latest deadline: late is safe, and early is not.
            for surplus in deadlines[_MOST_DEADLINES - 1 : -1]:
                by_deadline[deadlines[-1]] |= by_deadline.pop(surplus)
            for deadline, indexes in sorted(by_deadline.items()):
                timers.append(Timer(cause, deadline, task, format_indexes(indexes - {WHOLE_TASK})))
        return tuple(timers)


def _whole_second_after(time: datetime) -> datetime:
    """Round a deadline up, so that pods that meet one fate share one stored timer."""
    return time + timedelta(microseconds=-time.microsecond % 1_000_000)
