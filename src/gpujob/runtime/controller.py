"""The loop that turns changes into calls of `reconcile`."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from gpujob.kube import Conflict, KubeError
from gpujob.runtime.informer import Informer
from gpujob.runtime.queue import WorkQueue
from gpujob.runtime.records import Key, R, key_of

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Pass:
    """One call of `reconcile`, as an observer is told of it."""

    waited: float  # Seconds in the queue.
    seconds: float
    error: Exception | None


class Controller:
    """Calls `reconcile(key)` whenever that key's object, or one related to it, has changed.

    `reconcile` reads the informers' stores, where the object may be gone. It returns the seconds
    until it wants the key again, or None; if it raises, it is retried with backoff. Each entry of
    `related` is an informer and a function from one of its records to the keys that it concerns.
    """

    def __init__(
        self,
        reconcile: Callable[[Key], Awaitable[float | None]],
        primary: Informer[Any],
        *,
        related: Sequence[tuple[Informer[Any], Callable[[Any], Iterable[Key]]]] = (),
        workers: int = 8,
    ) -> None:
        if workers < 1:
            raise ValueError("a controller needs at least one worker")
        self.ready = asyncio.Event()  # Set from when every store is filled until `run` ends.
        self._reconcile = reconcile
        self._workers = workers
        self._queue: WorkQueue[Key] = WorkQueue()
        self._complaints: dict[Key, str] = {}
        self._informers: list[Informer[Any]] = []
        self._observers: list[Callable[[Pass], None]] = []
        self._listen(primary, lambda record: (key_of(record),))
        for informer, keys in related:
            self._listen(informer, keys)

    @property
    def queue_depth(self) -> int:
        return len(self._queue)

    def observe(self, observer: Callable[[Pass], None]) -> None:
        self._observers.append(observer)

    async def run(self) -> None:
        """Work until cancelled. If a first list fails, raise its error."""
        # Not a TaskGroup, which would wrap that error in a group that `except NotFound` misses.
        tasks: list[asyncio.Task[None]] = [
            *(asyncio.create_task(informer.run()) for informer in self._informers),
            *(asyncio.create_task(self._work()) for _ in range(self._workers)),
        ]
        try:
            ended, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            min(ended, key=tasks.index).result()
        finally:
            self.ready.clear()
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    def enqueue(self, key: Key) -> None:
        self._queue.add(key)

    @contextmanager
    def holding(self, key: Key) -> Iterator[None]:
        """Give `key` to no worker during the block. One that has it already carries on."""
        self._queue.hold(key)
        try:
            yield
        finally:
            self._queue.release(key)

    def rest(self, key: Key, seconds: float) -> None:
        """Do not reconcile `key` again for this long, so that one pass covers many changes."""
        self._queue.hold(key)
        asyncio.get_running_loop().call_later(seconds, self._queue.release, key)

    def expect(self, key: Key, informer: Informer[Any], resource_version: str) -> None:
        """After a write: do not reconcile `key` until the informer has the reply's version.

        If the watch does not bring it within seconds, the informer lists again. This only holds
        the key back; it takes a change, a delay or an error to ask for another pass.
        """
        self._hold(key, informer, resource_version)

    def resync(self, key: Key, informer: Informer[Any]) -> None:
        """After a write with no reply: do not reconcile `key` until the informer has relisted.

        A write that had no effect wakes nobody, so go on to raise its error.
        """
        self._hold(key, informer, None)

    def _hold(self, key: Key, informer: Informer[Any], resource_version: str | None) -> None:
        self._queue.hold(key)
        informer.when_reached(resource_version, partial(self._queue.release, key))

    def _listen(self, informer: Informer[R], keys: Callable[[R], Iterable[Key]]) -> None:
        def wake(record: R) -> None:
            for key in keys(record):
                self._queue.add(key, backlog=not informer.synced.is_set())

        informer.subscribe(wake)
        if informer not in self._informers:
            self._informers.append(informer)

    async def _work(self) -> None:
        # Before then, an object missing from a store might only not have been listed yet.
        for informer in self._informers:
            await informer.synced.wait()
        self.ready.set()
        # Not `while True`: a pass can turn its cancellation into an error, as a TaskGroup may.
        while self.ready.is_set():
            await self._process(*await self._queue.get_timed())
            # A run of passes that await nothing must not starve the watches.
            await asyncio.sleep(0)

    async def _process(self, key: Key, waited: float) -> None:
        started, failure = time.monotonic(), None
        try:
            delay = await self._reconcile(key)
        except Exception as error:
            failure = error
            self._complain(key, error)
            self._queue.failed(key)
        else:
            self._complaints.pop(key, None)
            if delay is not None:
                self._queue.add_after(key, delay)
            self._queue.done(key)
        for observer in self._observers:
            observer(Pass(waited, time.monotonic() - started, failure))

    def _complain(self, key: Key, error: Exception) -> None:
        """Log an error, unless the key's last pass ended with the same one."""
        if self._complaints.get(key) == repr(error):
            return
        self._complaints[key] = repr(error)
        about = {"key": str(key)}
        if isinstance(error, KubeError):
            level = logging.INFO if isinstance(error, Conflict) else logging.WARNING
            logger.log(level, "Reconciling %s failed, retrying: %s", key, error, extra=about)
        else:
            logger.error("Reconciling %s failed, retrying", key, exc_info=error, extra=about)
