"""Facts about the cluster that are not watched. Each is asked for only when a job needs it."""

import asyncio
import logging
import math
from collections.abc import Collection
from contextlib import aclosing
from datetime import UTC, datetime, timedelta
from time import monotonic

import msgspec

from gpujob import dra
from gpujob.capacity import Census, Node, read_node
from gpujob.controller.writes import together
from gpujob.gang import Kind
from gpujob.kube import NODES, Client, Forbidden, KubeError, NotFound, Resource

logger = logging.getLogger(__name__)

_PRIORITY_CLASSES = Resource("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses", False)
_PRIORITY_SECONDS = 300
_REST = 50  # The pause between lists of nodes, in multiples of the time that the last one took.


class Discovery:
    """Which schedulers' kinds the cluster serves."""

    def __init__(self, client: Client, namespace: str | None) -> None:
        self._client = client
        self._namespace = namespace
        self._answers: dict[Kind, tuple[float, bool]] = {}
        self._asking = asyncio.Lock()

    async def served(self, kinds: Collection[Kind], max_age: float, now: datetime) -> set[Kind]:
        """Those of `kinds` that it serves, by answers that are at most `max_age` seconds old."""
        oldest = now.timestamp() - max_age
        if self._stale(kinds, oldest):
            async with self._asking:  # Jobs that arrive together share one round of requests.
                await together(self._ask(kind, now) for kind in self._stale(kinds, oldest))
        return {kind for kind in kinds if self._answers[kind][1]}

    def _stale(self, kinds: Collection[Kind], oldest: float) -> list[Kind]:
        return [k for k in kinds if k not in self._answers or self._answers[k][0] < oldest]

    async def _ask(self, kind: Kind, now: datetime) -> None:
        served = True
        try:
            resource = await self._client.resource_for(*kind)
            if kind in self._answers:  # The client remembers a kind for ever, but its CRD may go.
                pages = self._client.pages(resource, namespace=self._namespace, page_size=1)
                async with aclosing(pages):
                    await anext(pages)
        except NotFound:
            served = False
        except Forbidden:
            pass  # It is there. A job that needs it will say what the controller may not do.
        self._answers[kind] = (now.timestamp(), served)


class PriorityClasses:
    """The values of priority classes. One that cannot be read counts as 0."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._values: dict[str, int] = {}
        self._since = -math.inf

    async def of(self, names: Collection[str]) -> dict[str, int]:
        if monotonic() - self._since > _PRIORITY_SECONDS:
            self._values, self._since = {}, monotonic()
        values = self._values
        for name in set(names) - values.keys():
            try:
                values[name] = (await self._client.get(_PRIORITY_CLASSES, name))["value"]
            except (NotFound, Forbidden):
                values[name] = 0
        return {name: values[name] for name in names}


class Nodes:
    """The cluster's nodes. They are listed only when a gang is stuck."""

    def __init__(self, client: Client) -> None:
        self.census = Census(None, datetime.min.replace(tzinfo=UTC))
        self.rested_at = self.census.taken
        self._client = client
        self._listing = asyncio.Lock()

    async def recount(self, now: datetime, unless_since: datetime) -> bool:
        """List the nodes again, and say whether it did. It never does before `rested_at`."""
        async with self._listing:
            if self.census.taken >= unless_since or now < self.rested_at:
                return False
            started = monotonic()
            self.census = Census(await self._list(), now)
            took = timedelta(seconds=monotonic() - started)
            self.rested_at = now + min(took * _REST, timedelta(minutes=5))
            return True

    async def _list(self) -> list[Node] | None:
        try:
            nodes = (await self._client.list(NODES, into=msgspec.Raw)).items
            devices = await dra.read_devices(self._client)
        except KubeError as error:
            logger.debug("Cannot list nodes, so every gang counts as fitting: %s", error)
            return None
        found = [read_node(node) for node in nodes]
        if devices is None:  # Nodes that list no GPU may all have some for claims.
            return found if any(node.gpus() for node in found) else None
        return devices.on_nodes(found)
