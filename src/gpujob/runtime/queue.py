"""The work queue, which holds the keys that need a reconcile."""

import asyncio
import time
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Hashable
from typing import Generic, TypeVar

from gpujob.runtime.backoff import Backoff

K = TypeVar("K", bound=Hashable)


class WorkQueue(Generic[K]):
    """Holds a key once, however often it is added, and gives it to one worker at a time.

    Follow each `get` with `done` or `failed`. A key that is done leaves nothing behind.
    """

    def __init__(self) -> None:
        # A key that needs work is in exactly one of these three, and deferred if it is held.
        self._fresh: OrderedDict[K, float] = OrderedDict()  # With the time of joining.
        self._backlog: OrderedDict[K, float] = OrderedDict()
        self._deferred: set[K] = set()
        self._holds: Counter[K] = Counter()  # A worker that has the key counts as one.
        self._timers: dict[K, asyncio.TimerHandle] = {}
        self._backoffs: defaultdict[K, Backoff] = defaultdict(Backoff)
        self._wakeups = asyncio.Semaphore(0)  # At least one for each key that can be had.

    def __len__(self) -> int:
        """How many keys wait for nothing but a worker."""
        return len(self._fresh) + len(self._backlog)

    def add(self, key: K, *, backlog: bool = False) -> None:
        """Ask for work on a key. One in the backlog waits until no fresh key does."""
        if key in self._holds:
            self._deferred.add(key)
        elif key in self._backlog:
            if not backlog:
                self._fresh[key] = self._backlog.pop(key)
        elif key not in self._fresh:
            (self._backlog if backlog else self._fresh)[key] = time.monotonic()
            self._wakeups.release()

    def add_after(self, key: K, delay: float) -> None:
        """Add the key in `delay` seconds, unless it is handed out or given another delay first."""
        self._cancel_timer(key)
        self._timers[key] = asyncio.get_running_loop().call_later(delay, self.add, key)

    async def get(self) -> K:
        key, _ = await self.get_timed()
        return key

    async def get_timed(self) -> tuple[K, float]:
        """A key, and the seconds for which it waited for a worker."""
        while True:
            await self._wakeups.acquire()
            if lane := self._fresh or self._backlog:
                key, joined = lane.popitem(last=False)
                self._holds[key] += 1
                self._cancel_timer(key)
                return key, time.monotonic() - joined

    def done(self, key: K) -> None:
        self._backoffs.pop(key, None)
        self.release(key)

    def failed(self, key: K) -> None:
        """Try again after a delay that grows until the key is `done`. `add` cuts it short."""
        self.add_after(key, self._backoffs[key].next_delay())
        self.release(key)

    def hold(self, key: K) -> None:
        """Keep the key from workers until a matching `release`. No `add` is lost meanwhile."""
        self._holds[key] += 1
        for lane in (self._fresh, self._backlog):
            if key in lane:
                del lane[key]
                self._deferred.add(key)

    def release(self, key: K) -> None:
        self._holds[key] -= 1
        if not self._holds[key]:
            del self._holds[key]
            if key in self._deferred:
                self._deferred.remove(key)
                self.add(key)

    def _cancel_timer(self, key: K) -> None:
        if timer := self._timers.pop(key, None):
            timer.cancel()
