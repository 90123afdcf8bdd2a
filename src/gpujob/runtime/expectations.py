"""Waiting for a cache to show our own writes.

The resource versions of one kind are integers that grow with every write, and a watch delivers
them in order. So a cache that has reached a write's version shows that write or something later.
"""

import asyncio
import heapq
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

Callback = Callable[[], None]

# How long to wait for a write to show. One that the selector hides shows only in a later event or
# bookmark, and none is promised.
PATIENCE_SECONDS = 10.0


@dataclass(order=True, slots=True)
class _Expectation:
    version: int
    deadline: float
    met: Callback = field(compare=False)


class Expectations:
    """The writes that one cache has yet to show. Time alone never counts as having shown one."""

    def __init__(self) -> None:
        self._reached = 0
        self._by_version: list[_Expectation] = []  # A heap.
        self._unversioned: list[Callback] = []  # Only a new list can meet these.
        self._alarm: asyncio.Timeout | None = None
        self._earliest_deadline = 0.0

    def add(self, resource_version: str | None, met: Callback) -> None:
        version = _version_number(resource_version)
        if version is None:
            self._unversioned.append(met)
        elif version <= self._reached:
            met()
        else:
            deadline = asyncio.get_running_loop().time() + PATIENCE_SECONDS
            heapq.heappush(self._by_version, _Expectation(version, deadline, met))
        self._set_alarm()

    def advance(self, resource_version: str) -> None:
        """Note that the cache has reached this version."""
        self._reached = _version_number(resource_version) or 0
        while self._by_version and self._by_version[0].version <= self._reached:
            heapq.heappop(self._by_version).met()
        self._set_alarm()

    def take_all(self) -> list[Callback]:
        """Hand over every expectation to a list that starts now, which will meet them all."""
        taken = self._unversioned + [expectation.met for expectation in self._by_version]
        self._unversioned, self._by_version = [], []
        return taken

    @asynccontextmanager
    async def until_overdue(self) -> AsyncIterator[None]:
        """Cut the block short as soon as an expectation calls for a new list."""
        # Time spent listing is no fault of the watch's, or each long list would call for the next.
        self._earliest_deadline = asyncio.get_running_loop().time() + PATIENCE_SECONDS
        alarm = asyncio.timeout(None)
        try:
            async with alarm:
                self._alarm = alarm
                self._set_alarm()
                yield
        except TimeoutError:
            if not alarm.expired():
                raise
        finally:
            self._alarm = None

    def _set_alarm(self) -> None:
        if self._alarm is None or self._alarm.expired():
            return
        deadline = None
        if self._unversioned:
            deadline = 0.0
        elif self._by_version:
            first = self._by_version[0]  # No later version can be met before it.
            deadline = max(first.deadline, self._earliest_deadline)
        if deadline != self._alarm.when():
            self._alarm.reschedule(deadline)


def _version_number(resource_version: str | None) -> int | None:
    # An aggregated API server is free to use versions that have no order.
    return int(resource_version) if resource_version and resource_version.isdecimal() else None
