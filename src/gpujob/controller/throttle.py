"""Keeps enough pod writes in flight to busy the API server, and fewer if it says so."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Hashable, Sequence
from dataclasses import dataclass, field
from http import HTTPStatus
from time import monotonic
from typing import Generic, TypeVar

from gpujob.kube import Exchange

T = TypeVar("T")

_WIDEST = 32
_SECOND_WAVE = 4
_FEWEST_WAVES = 6
_LULL_SECONDS = 0.02
_PASS_SECONDS = 0.5  # Then the job is looked at anew, so a large one is never deaf for long.


@dataclass
class _Batch(Generic[T]):
    """One call's remaining writes.

    Closures that call each other would form a cycle, and keep each pass in memory until the next
    full collection.
    """

    todo: deque[T]
    write: Callable[[T], Awaitable[None]]
    deadline: float
    lanes: list[asyncio.Task[None]] = field(default_factory=list)
    errors: list[Exception] = field(default_factory=list)


class Throttle:
    """Limits the pod writes in flight, with one window for all jobs.

    A 429 halves the window, and each window of successes adds one.
    """

    def __init__(self) -> None:
        self.window = float(_WIDEST)
        self.in_flight = 0
        self._waiting: deque[asyncio.Future[None]] = deque()
        self._narrowed_at = float("-inf")
        self._when_idle: dict[Hashable, Callable[[], None]] = {}

    def when_idle(self, who: Hashable, callback: Callable[[], None]) -> None:
        """Call back when the writes in flight have ended, and no others have followed at once."""
        self._when_idle[who] = callback

    def observe(self, exchange: Exchange) -> None:
        if exchange.status == HTTPStatus.TOO_MANY_REQUESTS:
            # All the requests that were in flight meet one overload, which counts once.
            if monotonic() - exchange.seconds > self._narrowed_at:
                self.window, self._narrowed_at = max(1.0, self.window / 2), monotonic()
        elif exchange.status and exchange.status < HTTPStatus.MULTIPLE_CHOICES:
            self.window = min(_WIDEST, self.window + 1 / self.window)

    async def spread(self, items: Sequence[T], write: Callable[[T], Awaitable[None]]) -> None:
        """Write items until one fails or the pass has run its time. Their events bring the next.

        The first goes alone, because what refuses one is likely to refuse them all. It also skips
        the line, so that a small job does not wait behind a large one.
        """
        if not items:
            return
        started = monotonic()
        self.in_flight += 1
        await self._send(write, items[0])
        # Behind a slow webhook, a pass must last several round trips for the window to open.
        deadline = monotonic() + max(_PASS_SECONDS, _FEWEST_WAVES * (monotonic() - started))
        rest = _Batch(deque(items[1:]), write, deadline)
        self._widen(rest, _SECOND_WAVE)
        try:
            for task in rest.lanes:  # It grows meanwhile.
                await task
        finally:
            for task in rest.lanes:
                task.cancel()
        if rest.errors:
            raise rest.errors[0]

    def _widen(self, batch: _Batch[T], more: int) -> None:
        for _ in range(min(more, len(batch.todo), int(self.window) - len(batch.lanes))):
            batch.lanes.append(asyncio.create_task(self._lane(batch)))

    async def _lane(self, batch: _Batch[T]) -> None:
        while batch.todo and not batch.errors and monotonic() < batch.deadline:
            item = batch.todo.popleft()
            await self._take_a_place()
            try:
                await self._send(batch.write, item)
            except Exception as error:  # The other lanes finish, so every write is tracked.
                batch.errors.append(error)
            self._widen(batch, 1)

    async def _take_a_place(self) -> None:
        if self._waiting or self.in_flight >= int(self.window):
            self._waiting.append(turn := asyncio.get_running_loop().create_future())
            await turn  # Whoever grants the place counts it, so that it is not granted twice.
        else:
            self.in_flight += 1

    async def _send(self, write: Callable[[T], Awaitable[None]], item: T) -> None:
        """Use a place that has been taken, and pass it on."""
        try:
            await write(item)
        finally:
            self.in_flight -= 1
            while self._waiting and self.in_flight < int(self.window):
                if not (turn := self._waiting.popleft()).done():
                    turn.set_result(None)
                    self.in_flight += 1
            if self._when_idle and not self.in_flight:
                asyncio.get_running_loop().call_later(_LULL_SECONDS, self._report_if_idle)

    def _report_if_idle(self) -> None:
        if not self.in_flight:
            callbacks, self._when_idle = self._when_idle, {}
            for callback in callbacks.values():
                callback()
