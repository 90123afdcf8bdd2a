"""One kind of object as an endless stream: list, watch from there, and list again if need be."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import Generic

import msgspec
from msgspec import Raw

from gpujob.kube import Client, Gone, KubeError, Resource, Throttled, Unreachable, WatchEvent
from gpujob.runtime.backoff import Backoff
from gpujob.runtime.events import Changed, Deleted, Event, ListComplete, Listed, ListStarted
from gpujob.runtime.records import Key, R, key_of
from gpujob.runtime.store import Store
from gpujob.runtime.watch_health import current_oversight

logger = logging.getLogger(__name__)

_SHORTEST_WATCH_SECONDS = 1  # Reopening one that ended sooner, with no pause, could spin.


class Watcher(Generic[R]):
    """`async for event in Watcher(...)`, for one consumer.

    A failure of the first list is raised. Later failures are logged and retried for ever.
    `decode` turns one object's JSON into a record; an object for which it raises is logged and
    treated as absent. A connection that delivers nothing for `silence` seconds is replaced.
    """

    def __init__(
        self,
        client: Client,
        resource: Resource,
        decode: Callable[[Raw], R],
        *,
        namespace: str | None = None,
        label_selector: str | None = None,
        field_selector: str | None = None,
        silence: float | None = None,
    ) -> None:
        self.resource = resource
        self.resource_version = ""  # Every change up to this one has been reported.
        self.failure: KubeError | None = None
        """Why changes may be missing. It is set from a failure until the next watch opens."""
        self._client = client
        self._decode = decode
        self._namespace = namespace
        self._label_selector = label_selector
        self._field_selector = field_selector
        self._silence = silence or current_oversight().silence
        # What has been reported, from which a new list's deletions are worked out.
        self._known = self._own_store = Store[R]()
        self._backoff = Backoff()
        self._last_warning: str | None = None
        self._last_heard: float | None = None

    @property
    def is_stalled(self) -> bool:
        """Whether nothing has come for so long that a replaced connection has failed too."""
        return self._last_heard is not None and _now() - self._last_heard > 2 * self._silence

    def rely_on(self, store: Store[R]) -> None:
        """Keep no records, since the consumer applies each event to this store as it comes."""
        self._known = store

    async def __aiter__(self) -> AsyncGenerator[Event[R]]:
        while True:
            for event in await self.relist():
                yield event
            async with aclosing(self.follow()) as changes:
                async for change in changes:
                    if change is not None:
                        yield change

    async def relist(self) -> list[Event[R]]:
        """The first half of the cycle: the server's present state, as one whole list."""
        self._last_heard = self._last_heard or _now()
        while True:
            try:
                listed, self.resource_version = await self._list()
                break
            except KubeError as error:
                if not self.resource_version:
                    raise
                await self._pause_after(error)
        # Deletions go first, so that a consumer which goes by names keeps the newer namesake.
        deletions = [
            Deleted(record)
            for record in self._known
            if (new := listed.get(key_of(record))) is None or new.uid != record.uid
        ]
        changes: list[Event[R]] = [*deletions, *map(Listed, listed.values())]
        for change in changes:
            self._note(change)
        return [ListStarted(), *changes, ListComplete()]

    async def follow(self) -> AsyncGenerator[Changed[R] | Deleted[R] | None]:
        """The second half: changes, over any number of connections, until a relist is needed.

        None means that `resource_version` moved on with nothing to report.
        """
        while True:
            opened = _now()
            failure = self.failure = None
            try:
                async with aclosing(self._watch()) as events:
                    async for event in events:
                        self._heard()
                        self._note(change := self._read_event(event))
                        yield change
            except KubeError as error:
                failure = error
            if _now() - opened >= _SHORTEST_WATCH_SECONDS:
                self._backoff = Backoff()
                if failure is None:
                    self._heard()
                    continue
            await self._pause_after(failure)
            # After any other refusal, 410 above all, list again: it may be of our resource version.
            if not isinstance(failure, Unreachable | Throttled | None):
                return

    async def _list(self) -> tuple[dict[Key, R], str]:
        records = {}
        async for page in self._client.pages(
            self.resource,
            namespace=self._namespace,
            label_selector=self._label_selector,
            field_selector=self._field_selector,
            into=Raw,
        ):
            self._last_heard = _now()
            for item in page.items:
                if (record := self._read(item)) is not None:
                    records[key_of(record)] = record
        return records, page.resource_version

    def _watch(self) -> AsyncGenerator[WatchEvent[Raw]]:
        return self._client.watch(
            self.resource,
            resource_version=self.resource_version,
            namespace=self._namespace,
            label_selector=self._label_selector,
            field_selector=self._field_selector,
            bookmarks=True,
            # Bookmarks are not promised, so only an early end tells a quiet watch from a dead one.
            timeout_seconds=max(1, int(self._silence * 0.75)),
            silence=self._silence,
            into=Raw,
        )

    def _read_event(self, event: WatchEvent[Raw]) -> Changed[R] | Deleted[R] | None:
        if event.type == "BOOKMARK":
            self.resource_version = _metadata(event.object).resource_version
            return None
        record = self._read(event.object)
        if record is None:
            # Keeping its last readable version would pass off stale state as current.
            metadata = _metadata(event.object)
            self.resource_version = metadata.resource_version
            last = self._known.get(key_of(metadata))
            return None if last is None else Deleted(last)
        self.resource_version = record.resource_version
        return Deleted(record) if event.type == "DELETED" else Changed(record)

    def _note(self, change: Event[R] | None) -> None:
        if self._known is self._own_store:
            match change:
                case Listed(record) | Changed(record):
                    self._known.put(record)
                case Deleted(record):
                    self._known.remove(key_of(record))

    def _read(self, data: Raw) -> R | None:
        try:
            return self._decode(data)
        except Exception as error:
            key = key_of(_metadata(data))
            logger.warning("Ignoring the unreadable %s %s: %r", self.resource.kind, key, error)
            return None

    def _heard(self) -> None:
        self._last_warning, self._last_heard = None, _now()

    async def _pause_after(self, failure: KubeError | None) -> None:
        self.failure = None if isinstance(failure, Gone) else failure
        if self.failure and str(failure) != self._last_warning:
            self._last_warning = str(failure)
            logger.warning("Watching %s failed, retrying: %s", self.resource.plural, failure)
        await asyncio.sleep(self._backoff.next_delay())


def _now() -> float:
    return asyncio.get_running_loop().time()


class _Metadata(msgspec.Struct, rename="camel"):
    namespace: str = ""
    name: str = ""
    uid: str = ""
    resource_version: str = ""


class _Object(msgspec.Struct):
    metadata: _Metadata


def _metadata(data: Raw) -> _Metadata:
    return msgspec.json.decode(data, type=_Object).metadata
