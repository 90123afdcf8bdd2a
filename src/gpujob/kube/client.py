"""The verbs of the Kubernetes API."""

import builtins
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, aclosing
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Literal, Self

import msgspec

from gpujob.kube import wire
from gpujob.kube.config import load_config
from gpujob.kube.errors import NotFound, api_error
from gpujob.kube.fence import Fence
from gpujob.kube.request import METADATA_ONLY, Exchange, HttpRequest, Query
from gpujob.kube.resources import PODS, Resource, api_path, collection_path, object_path
from gpujob.kube.transport import Transport
from gpujob.kube.websocket import Channels, open_channels

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    T = TypeVar("T", default=dict[str, Any])
else:
    from typing import TypeVar

    T = TypeVar("T")  # Defaults exist only from Python 3.13, and only type checkers need one.

Body = Mapping[str, Any] | msgspec.Struct

_DICT: Any = dict
_LOG_SECONDS = 15  # A node sends a log that is not followed at once, unless it is out of reach.
_PAGE_SIZE = 500
_PATCH_TYPES = {
    "merge": "application/merge-patch+json",
    "json": "application/json-patch+json",
    "strategic": "application/strategic-merge-patch+json",
}


class Listing(msgspec.Struct, Generic[T], frozen=True):
    """Objects as they were at one resource version, from which a watch can start."""

    items: list[T]
    resource_version: str


class WatchEvent(msgspec.Struct, Generic[T], frozen=True):
    """One change. The object of a bookmark holds nothing but `metadata.resourceVersion`."""

    type: Literal["ADDED", "MODIFIED", "DELETED", "BOOKMARK"]
    object: T


def connect(*, kubeconfig: str | Path | None = None, context: str | None = None) -> "Client":
    """A client for the cluster that kubectl would use: `async with connect() as client`."""
    config = load_config(kubeconfig, context)
    return Client(Transport(config), config.cluster.server, config.namespace)


class Client:
    """A connection to one cluster, made by `connect`.

    `namespace=None` means all namespaces to a list or a watch. For one object it means the
    body's namespace, else the client's. `into` is any type that msgspec can decode the reply
    into; a Struct with few fields is many times cheaper than the default dict.
    """

    def __init__(self, transport: Transport, server: str, namespace: str) -> None:
        self.server = server
        self.namespace = namespace
        self._transport = transport
        self._discovered: dict[tuple[str, str], Resource] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._transport.close()

    @property
    def in_cluster(self) -> bool:
        """Whether it acts as the service account of the pod that it runs in."""
        return self._transport.config.in_cluster

    def fork(self, *, fence: Fence | None = None) -> "Client":
        """A client with connections of its own, whose writes raise `Fenced` past the fence."""
        return Client(self._transport.fork(fence), self.server, self.namespace)

    def observe(self, observer: Callable[[Exchange], None]) -> None:
        """Call `observer` for every request of this client and its forks."""
        self._transport.observers.append(observer)

    async def get(
        self, resource: Resource, name: str, *, namespace: str | None = None, into: type[T] = _DICT
    ) -> T:
        return await self._call(HttpRequest("GET", self._path(resource, namespace, name)), into)

    async def list(
        self,
        resource: Resource,
        *,
        namespace: str | None = None,
        label_selector: str | None = None,
        field_selector: str | None = None,
        into: type[T] = _DICT,
    ) -> Listing[T]:
        """Every matching object, fetched in pages."""
        items: builtins.list[T] = []
        async for page in self.pages(
            resource,
            namespace=namespace,
            label_selector=label_selector,
            field_selector=field_selector,
            into=into,
        ):
            items += page.items
        return Listing(items, page.resource_version)

    async def pages(
        self,
        resource: Resource,
        *,
        namespace: str | None = None,
        label_selector: str | None = None,
        field_selector: str | None = None,
        page_size: int = _PAGE_SIZE,
        into: type[T] = _DICT,
    ) -> AsyncGenerator[Listing[T]]:
        """One up-to-date snapshot, in at least one page. Raises `Gone` if it expires meanwhile."""
        path = collection_path(resource, namespace)
        query = {"labelSelector": label_selector, "fieldSelector": field_selector}
        cursor = None
        while True:
            request = HttpRequest("GET", path, {**query, "limit": page_size, "continue": cursor})
            if into is wire.ObjectMetadata:
                request = replace(
                    request, accept=METADATA_ONLY.replace("Metadata;", "MetadataList;")
                )
            page = await self._call(request, wire.page_of(into))
            yield Listing(page.items or [], page.metadata.resource_version)
            if not (cursor := page.metadata.cursor):
                return

    async def watch(
        self,
        resource: Resource,
        *,
        resource_version: str,
        namespace: str | None = None,
        label_selector: str | None = None,
        field_selector: str | None = None,
        bookmarks: bool = False,
        timeout_seconds: int | None = None,
        silence: float | None = None,
        into: type[T] = _DICT,
    ) -> AsyncGenerator[WatchEvent[T]]:
        """The changes after `resource_version`, for as long as one connection lasts.

        The server ends the stream after `timeout_seconds`. If it sends nothing for `silence`
        seconds, this raises `Unreachable`. `gpujob.runtime.Watcher` never ends.
        """
        path = collection_path(resource, namespace)
        query = {
            "watch": "true",
            "resourceVersion": resource_version,
            "labelSelector": label_selector,
            "fieldSelector": field_selector,
            "allowWatchBookmarks": _flag(bookmarks),
            "timeoutSeconds": timeout_seconds,
        }
        splitter = wire.LineSplitter()
        async with aclosing(
            self._transport.stream(HttpRequest("GET", path, query), silence)
        ) as chunks:
            async for chunk in chunks:
                for line in splitter.feed(chunk):
                    event = wire.decode(line, wire.RawEvent)
                    if event.type == "ERROR":
                        raise api_error(event.object, path)
                    yield WatchEvent(event.type, wire.decode(event.object, into))
        splitter.finish()

    async def create(
        self,
        resource: Resource,
        body: Body,
        *,
        namespace: str | None = None,
        field_manager: str | None = None,
        dry_run: bool = False,
        into: type[T] = _DICT,
        strict: bool = False,
    ) -> T:
        """Create an object, and return it as the server has stored it.

        With `strict`, the server refuses an unknown field instead of dropping it.
        """
        data = msgspec.json.encode(body)
        namespace = namespace or wire.identify(data).namespace or self.namespace
        query = _write_query(field_manager, dry_run, strict)
        request = HttpRequest("POST", collection_path(resource, namespace), query, data)
        return await self._call(request, into)

    async def replace(
        self,
        resource: Resource,
        body: Body,
        *,
        namespace: str | None = None,
        subresource: str | None = None,
        field_manager: str | None = None,
        into: type[T] = _DICT,
    ) -> T:
        """Overwrite an object. Raises `Conflict` if the body's resource version is stale."""
        data = msgspec.json.encode(body)
        path = self._path_of(resource, namespace, data, subresource)
        return await self._call(
            HttpRequest("PUT", path, {"fieldManager": field_manager}, data), into
        )

    async def patch(
        self,
        resource: Resource,
        name: str,
        body: Body | Sequence[Body],
        *,
        namespace: str | None = None,
        strategy: Literal["merge", "json", "strategic"] = "merge",
        subresource: str | None = None,
        field_manager: str | None = None,
        into: type[T] = _DICT,
        dry_run: bool = False,
        strict: bool = False,
    ) -> T:
        path = self._path(resource, namespace, name, subresource)
        query = _write_query(field_manager, dry_run, strict)
        request = HttpRequest(
            "PATCH", path, query, msgspec.json.encode(body), _PATCH_TYPES[strategy]
        )
        return await self._call(request, into)

    async def apply(
        self,
        resource: Resource,
        body: Body,
        *,
        field_manager: str,
        namespace: str | None = None,
        force: bool = False,
        subresource: str | None = None,
        into: type[T] = _DICT,
    ) -> T:
        """Server-side apply. Raises `Conflict` for another manager's field, unless `force`."""
        data = msgspec.json.encode(body)
        path = self._path_of(resource, namespace, data, subresource)
        query = {"fieldManager": field_manager, "force": _flag(force)}
        request = HttpRequest("PATCH", path, query, data, "application/apply-patch+yaml")
        return await self._call(request, into)

    async def delete(
        self,
        resource: Resource,
        name: str,
        *,
        namespace: str | None = None,
        uid: str | None = None,
        resource_version: str | None = None,
        grace_seconds: int | None = None,
        propagation: Literal["Background", "Foreground", "Orphan"] | None = None,
        into: type[T] = _DICT,
    ) -> T:
        """Delete an object. Raises `Conflict` if it has another `uid` or `resource_version`.

        The reply is the object if it is a pod or is still terminating. For most other kinds it
        is a Status, which has no resource version.
        """
        options = {
            "preconditions": {"uid": uid, "resourceVersion": resource_version},
            "gracePeriodSeconds": grace_seconds,
            "propagationPolicy": propagation,
        }
        path = self._path(resource, namespace, name)
        return await self._call(
            HttpRequest("DELETE", path, body=msgspec.json.encode(options)), into
        )

    def logs(
        self,
        name: str,
        *,
        namespace: str | None = None,
        container: str | None = None,
        follow: bool = False,
        timestamps: bool = False,
        since_time: datetime | str | None = None,
        tail_lines: int | None = None,
        previous: bool = False,
    ) -> AsyncGenerator[bytes]:
        """A container's output, in chunks that need not end with a line."""
        if isinstance(since_time, datetime):
            since_time = since_time.astimezone(UTC).isoformat()
        query = {
            "container": container,
            "follow": _flag(follow),
            "timestamps": _flag(timestamps),
            "sinceTime": since_time,
            "tailLines": tail_lines,
            "previous": _flag(previous),
        }
        request = HttpRequest("GET", self._path(PODS, namespace, name, "log"), query)
        return self._transport.stream(request, silence=None if follow else _LOG_SECONDS)

    def websocket(
        self,
        name: str,
        subresource: str,
        query: Query,
        protocols: tuple[str, ...],
        *,
        namespace: str | None = None,
    ) -> AbstractAsyncContextManager[Channels]:
        """The channels of a pod's `exec`, `attach` or `portforward`."""
        request = HttpRequest("GET", self._path(PODS, namespace, name, subresource), query)
        return open_channels(self._transport, request, protocols)

    async def resource_for(self, api_version: str, kind: str) -> Resource:
        """Ask the server how it serves a kind. A miss is not cached: its CRD may yet appear."""
        if (api_version, kind) not in self._discovered:
            served = await self._call(HttpRequest("GET", api_path(api_version)), wire.ResourceList)
            for entry in served.resources:
                if "/" not in entry.name:  # Subresources repeat their parent's kind.
                    resource = Resource(api_version, entry.kind, entry.name, entry.namespaced)
                    self._discovered[api_version, entry.kind] = resource
        if found := self._discovered.get((api_version, kind)):
            return found
        raise NotFound(f"the cluster has no kind {kind} in {api_version}", 404, "NotFound")

    async def _call(self, request: HttpRequest, into: type[T]) -> T:
        if into is wire.ObjectMetadata:
            request = replace(request, accept=METADATA_ONLY)
        return wire.decode(await self._transport.call(request), into)

    def _path(
        self, resource: Resource, namespace: str | None, name: str, subresource: str | None = None
    ) -> str:
        return object_path(resource, namespace or self.namespace, name, subresource)

    def _path_of(
        self, resource: Resource, namespace: str | None, body: bytes, subresource: str | None
    ) -> str:
        identity = wire.identify(body)
        namespace = namespace or identity.namespace
        return self._path(resource, namespace, identity.name or "", subresource)


def _flag(value: bool) -> str | None:
    return "true" if value else None


def _write_query(field_manager: str | None, dry_run: bool, strict: bool) -> dict[str, str | None]:
    return {
        "fieldManager": field_manager,
        "dryRun": "All" if dry_run else None,
        "fieldValidation": "Strict" if strict else None,
    }
