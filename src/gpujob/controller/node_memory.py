"""Gathers the faults that jobs' statuses blame on nodes, and keeps them in a ConfigMap."""

import asyncio
import logging
from contextlib import aclosing, suppress

from gpujob.api.facts import node_faults
from gpujob.api.facts.node_faults import Fault, NodeFaults
from gpujob.api.names import FIELD_MANAGER
from gpujob.api.reasons.diagnoses import GPU_FAULT
from gpujob.api.types.resource import GpuJob
from gpujob.controller.clock import Clock
from gpujob.kube import CONFIG_MAPS, NODES, Client, Forbidden, KubeError, NotFound
from gpujob.kube.wire import ObjectMetadata
from gpujob.runtime.backoff import Backoff

logger = logging.getLogger(__name__)

_RECOUNT_SECONDS = 300  # While a node is blamed twice, since the cluster may grow or shrink.


class NodeMemory:
    """Says which nodes new pods avoid. It makes no request while no node is to blame."""

    def __init__(self, client: Client, namespace: str, clock: Clock) -> None:
        self._client = client
        self._namespace = namespace
        self._clock = clock
        self._stored = NodeFaults()
        self._new: set[Fault] = set()
        self._discredited: set[str] = set()  # The UIDs of jobs whose GPU faults are to go.
        self._has_news = asyncio.Event()

    def avoided(self) -> list[str]:
        return [node.name for node in self._stored.avoided(self._clock())]

    def see(self, old: GpuJob | None, new: GpuJob | None) -> None:
        """Note a job's new failures. A controller that starts sees them all, and so misses none."""
        if not (new and new.status and new.status.failures):
            return
        fresh = node_faults.faults_of(new) - (node_faults.faults_of(old) if old else set())
        if fresh := set(node_faults.latest(fresh, self._clock())).difference(self._stored.faults):
            self._new |= fresh
            self._has_news.set()
        if node_faults.fakes_gpu_faults(new) and not (old and node_faults.fakes_gpu_faults(old)):
            self._discredited.add(new.uid)
            self._has_news.set()

    async def load(self) -> None:
        try:
            found = await self._client.get(
                CONFIG_MAPS, node_faults.CONFIG_MAP, namespace=self._namespace
            )
        except (NotFound, Forbidden):
            found = {}
        self._stored = NodeFaults.read(found)

    async def run(self) -> None:
        """Store each piece of news, until cancelled."""
        while True:
            with suppress(TimeoutError):
                is_in_use = _blames_a_node_twice(self._stored.faults)
                async with asyncio.timeout(_RECOUNT_SECONDS if is_in_use else None):
                    await self._has_news.wait()
            backoff = Backoff()
            while not await self._try_to_store():  # noqa: ASYNC110  # It is a retry.
                await asyncio.sleep(backoff.next_delay())

    async def _try_to_store(self) -> bool:
        self._has_news.clear()
        new, discredited = set(self._new), set(self._discredited)
        try:
            await self.load()  # An operator may have deleted it, to forgive the nodes.
            faults = (
                fault
                for fault in (*self._stored.faults, *new)
                if not (fault.uid in discredited and fault.reason == GPU_FAULT)
            )
            wanted = await self._within_the_cluster(node_faults.latest(faults, self._clock()))
            if wanted != self._stored:
                await self._client.apply(
                    CONFIG_MAPS,
                    wanted.manifest(),
                    namespace=self._namespace,
                    field_manager=FIELD_MANAGER,
                    force=True,
                )
        except KubeError as error:
            logger.warning("Cannot store the nodes' faults, retrying: %s", error)
            return False
        self._stored = wanted
        self._new -= new
        self._discredited -= discredited
        return True

    async def _within_the_cluster(self, faults: tuple[Fault, ...]) -> NodeFaults:
        """Count the nodes if one may have to be avoided, and drop those that have gone."""
        names: set[str] = set()
        if _blames_a_node_twice(faults):
            with suppress(Forbidden):  # Then a tenth of them is none.
                async with aclosing(self._client.pages(NODES, into=ObjectMetadata)) as pages:
                    async for page in pages:
                        names.update(node.metadata["name"] for node in page.items)
        return NodeFaults(tuple(f for f in faults if f.node in names or not names), len(names))


def _blames_a_node_twice(faults: tuple[Fault, ...]) -> bool:
    return len({fault.node for fault in faults}) < len(faults)
