"""Caches of the schedulers' objects. A kind is watched from when a job first needs it."""

import asyncio
from collections.abc import Callable, Hashable
from functools import partial
from time import monotonic

import msgspec

from gpujob.api.model import Object
from gpujob.gang import Kind
from gpujob.gang.reads import topics
from gpujob.kube import Client
from gpujob.runtime import Informer, Key, Watcher

_BY_TOPIC = "topic"
_Keep = Callable[[Object], Object] | None
_RETRY_SECONDS = 1  # Jobs that ask meanwhile share a failed list's error.


class Group(msgspec.Struct, frozen=True):
    namespace: str
    name: str
    uid: str
    resource_version: str
    topics: tuple[Hashable, ...]
    """What it can be found by."""
    body: Object


class Watches:
    """Watches schedulers' objects, and wakes a job when what its last pass read has changed."""

    def __init__(self, client: Client, namespace: str | None, wake: Callable[[Key], None]) -> None:
        self._client = client
        self._namespace = namespace
        self._wake = wake
        self._running: dict[Kind, tuple[Informer[Group], asyncio.Task[None], float]] = {}
        self._readers: dict[Hashable, set[Key]] = {}
        self._topics: dict[Key, set[Hashable]] = {}
        self.deleted: set[str] = set()
        """The UIDs of what we deleted and a cache still has. A delete returns no version."""

    async def informer(self, kind: Kind, keep: _Keep = None) -> Informer[Group]:
        """The informer for a kind, started on first use. Raises the error of its first list."""
        resource = await self._client.resource_for(*kind)
        entry = self._running.get(kind)
        if not entry or (entry[1].done() and monotonic() - entry[2] > _RETRY_SECONDS):
            # No label selector: a parent's Workload has none of our labels.
            watcher = Watcher(
                self._client, resource, partial(_read, kind, keep), namespace=self._namespace
            )
            informer = Informer(watcher, indexes={_BY_TOPIC: lambda group: group.topics})
            informer.subscribe(partial(self._touched, informer))
            entry = self._running[kind] = informer, asyncio.create_task(informer.run()), monotonic()
        informer, task, _ = entry
        if not informer.synced.is_set():
            synced = asyncio.ensure_future(informer.synced.wait())
            try:
                await asyncio.wait([task, synced], return_when=asyncio.FIRST_COMPLETED)
            finally:
                synced.cancel()
        if task.done() and (error := task.exception()):
            raise error.with_traceback(None)
        return informer

    async def find(
        self, reader: Key, kind: Kind, topic: Hashable, keep: _Keep = None
    ) -> list[Object]:
        """The objects of a topic, oldest first, without those that are being deleted."""
        informer = await self.informer(kind, keep)
        self._readers.setdefault(topic, set()).add(reader)
        self._topics.setdefault(reader, set()).add(topic)
        found = [
            group.body
            for group in informer.store.by_index(_BY_TOPIC, topic)
            if group.uid not in self.deleted and "deletionTimestamp" not in group.body["metadata"]
        ]
        return sorted(
            found, key=lambda b: (b["metadata"]["creationTimestamp"], b["metadata"]["name"])
        )

    def forget(self, reader: Key) -> None:
        for topic in self._topics.pop(reader, ()):
            self._readers[topic].discard(reader)
            if not self._readers[topic]:
                del self._readers[topic]

    async def close(self) -> None:
        tasks = [task for _, task, _ in self._running.values()]
        self._running.clear()
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _touched(self, informer: Informer[Group], group: Group) -> None:
        current = informer.store.get(Key(group.namespace, group.name))
        if current is None or current.uid != group.uid:
            self.deleted.discard(group.uid)
        for topic in group.topics:
            for reader in self._readers.get(topic, ()):
                self._wake(reader)


def _read(kind: Kind, keep: _Keep, data: msgspec.Raw) -> Group:
    body = msgspec.json.decode(data) | {"apiVersion": kind.api_version, "kind": kind.kind}
    metadata = body["metadata"]
    metadata.pop("managedFields", None)
    body.setdefault("spec", {})
    identity = (metadata[field] for field in ("namespace", "name", "uid", "resourceVersion"))
    namespace, name, uid, version = identity
    return Group(namespace, name, uid, version, tuple(topics(body)), keep(body) if keep else body)
