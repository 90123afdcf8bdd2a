"""Watches that a client's readers share, and what they keep in memory.

However many views and streams ask for the same objects, the cluster serves one list and one
watch. It ends when its last reader leaves.
"""

import asyncio
import logging
from collections import deque
from collections.abc import AsyncGenerator, Callable, Iterable
from contextlib import aclosing
from typing import Any, Generic, NamedTuple

import msgspec

from gpujob.kube import Client, Resource
from gpujob.runtime import Changed, Deleted, ListComplete, Listed, ListStarted, Store, Watcher
from gpujob.runtime.events import Event
from gpujob.runtime.records import R, key_of
from gpujob.sdk.errors import JobError
from gpujob.sdk.jobs import listing
from gpujob.sdk.jobs.reading import GPUJOBS, JobEvent, Scope, decode_job, needing_the_crd
from gpujob.sdk.tasks import stop

logger = logging.getLogger(__name__)

_LONGEST_BACKLOG = 10_000
# How long a watch may be silent before it is replaced. One can die without a sign, and its old data
# passes for new until then.
_SILENCE_SECONDS = 15


class Query(NamedTuple, Generic[R]):
    """Which objects to watch, and how to read one. Equal queries share an informer."""

    resource: Resource
    decode: Callable[[msgspec.Raw], R]
    namespace: str | None = None
    labels: str | None = None
    fields: str | None = None


class RawObject(msgspec.Struct, frozen=True, gc=False):
    """An object as JSON, which each report decodes in its own way."""

    namespace: str
    name: str
    uid: str
    resource_version: str
    owners: tuple[str, ...]
    data: msgspec.Raw


class _Owner(msgspec.Struct):
    uid: str


class _Metadata(msgspec.Struct, rename="camel"):
    namespace: str
    name: str
    uid: str
    resource_version: str
    owner_references: tuple[_Owner, ...] = ()


class _Object(msgspec.Struct):
    metadata: _Metadata


_decode_object = msgspec.json.Decoder(_Object).decode
_decode_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def read_raw(data: msgspec.Raw) -> RawObject:
    meta = _decode_object(data).metadata
    owners = tuple(owner.uid for owner in meta.owner_references)
    return RawObject(
        meta.namespace, meta.name, meta.uid, meta.resource_version, owners, _trimmed(data)
    )


def _trimmed(data: msgspec.Raw) -> msgspec.Raw:
    """A copy without `managedFields`, which are much of an object and which no report reads."""
    fields = _decode_fields(data)
    metadata = _decode_fields(fields["metadata"])
    metadata.pop("managedFields", None)
    encoded = msgspec.json.encode(fields | {"metadata": metadata})
    return msgspec.Raw(bytes(memoryview(encoded)))  # The encoder's own bytes have room to spare.


def jobs_in(scope: Scope) -> Query[RawObject]:
    return Query(GPUJOBS, read_raw, scope.namespace, scope.labels)


class _Backlog(Generic[R]):
    """The changes that one reader has yet to take."""

    def __init__(self) -> None:
        self.changes: deque[Changed[R] | Deleted[R]] = deque()
        self.needs_list = True
        self.has_news = asyncio.Event()

    def add(self, event: Event[R]) -> None:
        if isinstance(event, ListComplete) or len(self.changes) >= _LONGEST_BACKLOG:
            self.needs_list = True
            self.changes.clear()
        elif isinstance(event, Changed | Deleted) and not self.needs_list:
            self.changes.append(event)
        self.has_news.set()


class SharedInformer(Generic[R]):
    """The objects of one query, kept up to date, and their changes for any number of readers."""

    def __init__(self, client: Client, query: Query[R]) -> None:
        self.store = Store[R]({"owner": lambda record: getattr(record, "owners", ())})
        self.is_synced = False
        self.readers = 0
        self.query = query
        self._first_list: list[R] = []
        self._backlogs: set[_Backlog[R]] = set()
        self._has_first_part, self._has_list = asyncio.Event(), asyncio.Event()
        self.watcher = Watcher(
            client,
            query.resource,
            self._decode,
            namespace=query.namespace,
            label_selector=query.labels,
            field_selector=query.fields,
            silence=_SILENCE_SECONDS,
        )
        self.task = asyncio.create_task(self._run())
        self.task.add_done_callback(lambda _: self._wake_readers())

    @property
    def records(self) -> Iterable[R]:
        """The objects, or before the first list is complete those that have come so far."""
        return self.store if self.is_synced else self._first_list

    @property
    def error(self) -> BaseException | None:
        """What made the first list fail. Later failures are retried."""
        return self.task.exception() if self.task.done() and not self.task.cancelled() else None

    async def ready(self, *, partly: bool = False) -> None:
        """Wait for the first list, or `partly` for its start. Raises what made that list fail."""
        await (self._has_first_part if partly else self._has_list).wait()
        if self.task.cancelled():
            raise JobError("the client is closed")
        if self.error:
            raise self.error.with_traceback(None)

    async def events(self) -> AsyncGenerator[Event[R]]:
        """A list and then each change, as from a watcher of one's own.

        A reader that falls far behind gets a new list, so that nothing piles up for it.
        """
        backlog, known = _Backlog[R](), dict[str, R]()
        self._backlogs.add(backlog)
        try:
            while True:
                await self.ready()
                if backlog.needs_list:
                    backlog.needs_list = False
                    before, known = known, {r.uid: r for r in sorted(self.store, key=key_of)}
                    gone = (Deleted(record) for uid, record in before.items() if uid not in known)
                    listed = map(Listed, known.values())
                    whole: list[Event[R]] = [ListStarted(), *gone, *listed, ListComplete()]
                    for event in whole:
                        yield event
                elif backlog.changes:
                    change = backlog.changes.popleft()
                    known[change.record.uid] = change.record
                    if isinstance(change, Deleted):
                        del known[change.record.uid]
                    yield change
                else:
                    backlog.has_news.clear()
                    await backlog.has_news.wait()
        finally:
            self._backlogs.discard(backlog)

    async def _run(self) -> None:
        # A list's events come with nothing awaited between them, so no reader sees half of it.
        async with aclosing(aiter(self.watcher)) as events:
            async for event in events:
                self._apply(event)

    def _decode(self, data: msgspec.Raw) -> R:
        record = self.query.decode(data)
        if not self.is_synced:
            self._first_list.append(record)
            if len(self._first_list) >= listing.FIRST_PART:
                self._has_first_part.set()
        return record

    def _apply(self, event: Event[R]) -> None:
        match event:
            case Listed(record) | Changed(record):
                self.store.put(record)
            case Deleted(record):
                self.store.remove(key_of(record))
            case ListComplete():
                self.is_synced, self._first_list = True, []
                self._wake_readers()
        for backlog in self._backlogs:
            backlog.add(event)

    def _wake_readers(self) -> None:
        self._has_first_part.set()
        self._has_list.set()
        for backlog in self._backlogs:
            backlog.has_news.set()


class Informers:
    """One client's informers, by query."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._running: dict[Query[Any], SharedInformer[Any]] = {}

    def acquire(self, query: Query[R]) -> SharedInformer[R]:
        """The query's informer, which runs until every reader has released it, or it fails."""
        informer = self._running.get(query)
        if not informer or informer.task.done():
            informer = self._running[query] = SharedInformer(self._client, query)
        informer.readers += 1
        return informer

    def release(self, informer: SharedInformer[Any]) -> list[asyncio.Task[None]]:
        """Count one reader less. After the last, return the task for the caller to `stop`."""
        informer.readers -= 1
        if not informer.readers and self._running.get(informer.query) is informer:
            del self._running[informer.query]
        return [] if informer.readers else [informer.task]

    async def close(self) -> None:
        await stop(*(informer.task for informer in self._running.values()))

    async def job_events(self, scope: Scope) -> AsyncGenerator[JobEvent]:
        """A list of the scope's jobs, and then each change."""
        jobs = self.acquire(jobs_in(scope))
        try:
            with needing_the_crd():
                async with aclosing(jobs.events()) as events:
                    async for event in events:
                        if decoded := _as_job_event(event):
                            yield decoded
        finally:
            await stop(*self.release(jobs))


def _as_job_event(event: Event[RawObject]) -> JobEvent | None:
    if isinstance(event, ListStarted | ListComplete):
        return JobEvent(type(event).__name__)
    try:
        return JobEvent(type(event).__name__, decode_job(event.record.data))
    except msgspec.ValidationError as error:
        logger.warning("Ignoring the unreadable job %s: %s", event.record.name, error)
        return None
