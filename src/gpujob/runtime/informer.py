"""A store that a watcher keeps up to date."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing
from typing import Generic, NoReturn

from gpujob.runtime.events import Changed, Deleted, Event, Listed
from gpujob.runtime.expectations import Expectations
from gpujob.runtime.records import R, key_of
from gpujob.runtime.store import Indexes, Store
from gpujob.runtime.watch_health import current_oversight
from gpujob.runtime.watcher import Watcher


class Informer(Generic[R]):
    """A cache of one kind. A Controller runs its informers; without one, call `run` yourself."""

    def __init__(self, watcher: Watcher[R], indexes: Indexes[R] | None = None) -> None:
        self.store = Store(indexes)
        self.synced = asyncio.Event()  # Set once the store holds the first list.
        self._watcher = watcher
        watcher.rely_on(self.store)
        self._expectations = Expectations()
        self._subscribers: list[Callable[[R], None]] = []
        self._observers: list[Callable[[R | None, R | None], None]] = []

    def subscribe(self, touched: Callable[[R], None]) -> None:
        """Call `touched` with the old and the new record of every change to the store."""
        self._subscribers.append(touched)

    def observe(self, observer: Callable[[R | None, R | None], None]) -> None:
        """Call `observer(old, new)` for every change. None stands for no such object."""
        self._observers.append(observer)

    def when_reached(self, resource_version: str | None, callback: Callable[[], None]) -> None:
        """Call back once the store is as new as that version; for None, as the server is now."""
        self._expectations.add(resource_version, callback)

    async def run(self) -> NoReturn:
        with current_oversight().including(self._watcher):
            await self._mirror()

    async def _mirror(self) -> NoReturn:
        while True:
            met_by_list = self._expectations.take_all()
            # Nothing is awaited inside this loop, so no other task sees half a list.
            for event in await self._watcher.relist():
                self._apply(event)
            self._expectations.advance(self._watcher.resource_version)
            for callback in met_by_list:
                callback()
            self.synced.set()

            async with self._expectations.until_overdue():
                await self._follow()

    async def _follow(self) -> None:
        async with aclosing(self._watcher.follow()) as changes:
            async for change in changes:
                self._apply(change)
                self._expectations.advance(self._watcher.resource_version)

    def _apply(self, event: Event[R] | None) -> None:
        match event:
            case Listed(new) | Changed(new):
                old = self.store.put(new)
                if old is None or old.resource_version != new.resource_version:
                    self._notify(old, new)
            case Deleted(last):
                self._notify(self.store.remove(key_of(last)), last, deleted=True)

    def _notify(self, old: R | None, new: R, *, deleted: bool = False) -> None:
        for observer in self._observers:
            observer(old, None if deleted else new)
        for touched in self._subscribers:
            if old is not None:
                touched(old)
            touched(new)
