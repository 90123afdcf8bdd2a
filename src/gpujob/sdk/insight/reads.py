"""The reads that several questions share. A user may be allowed only some of them."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Sequence
from contextlib import aclosing, suppress
from datetime import UTC, datetime
from typing import NamedTuple, Protocol, TypeVar

import msgspec

from gpujob import dra
from gpujob.api.facts import node_faults
from gpujob.api.facts.node_faults import AvoidedNode, NodeFaults
from gpujob.api.facts.phases import is_unanswered
from gpujob.api.job import Job
from gpujob.api.names import JOB_LABEL
from gpujob.api.pods.reader import read_pod
from gpujob.api.pods.record import Pod
from gpujob.api.types.resource import GpuJob
from gpujob.capacity.devices import Devices, read_allocation, read_device_class, read_slice
from gpujob.capacity.nodes import Node, PlacedPod, read_node, read_placed_pod
from gpujob.kube import CONFIG_MAPS, NODES, PODS, Client, Forbidden, NotFound, Resource
from gpujob.kube.resources import PLACED_PODS
from gpujob.runtime.records import R
from gpujob.sdk.jobs.reading import (
    GPUJOBS,
    Target,
    as_job,
    decode_job,
    needing_the_crd,
    pod_scope,
    read_document,
)
from gpujob.sdk.live import Query

T = TypeVar("T")

_ANSWER_SECONDS = 3.0
_POLL_SECONDS = 0.2
NODE_FAULTS = f"metadata.name={node_faults.CONFIG_MAP}"
"""The field selector of the controller's ConfigMap, in whichever namespace that is."""


async def if_allowed(read: Awaitable[T]) -> T | None:
    """The read's result, or None if the user may not read it or it does not exist."""
    with suppress(Forbidden, NotFound):
        return await read
    return None


async def records(
    client: Client,
    resource: Resource,
    read: Callable[[msgspec.Raw], T],
    namespace: str | None = None,
    *,
    labels: str | None = None,
    fields: str | None = None,
) -> list[T]:
    return [r async for r in each(client, resource, read, namespace, labels=labels, fields=fields)]


async def each(
    client: Client,
    resource: Resource,
    read: Callable[[msgspec.Raw], T],
    namespace: str | None = None,
    *,
    labels: str | None = None,
    fields: str | None = None,
) -> AsyncGenerator[T]:
    """Yield each object that can be read, holding only one page of whole objects at a time."""
    pages = client.pages(
        resource,
        namespace=namespace,
        label_selector=labels,
        field_selector=fields,
        into=msgspec.Raw,
    )
    async with aclosing(pages):
        async for page in pages:
            for item in page.items:
                try:
                    record = read(item)
                except msgspec.ValidationError:
                    continue
                yield record


async def jobs(client: Client, namespace: str | None) -> list[GpuJob]:
    with needing_the_crd():
        return await records(client, GPUJOBS, decode_job, namespace)


async def job(client: Client, namespace: str | None, name: str) -> GpuJob:
    return as_job(await read_document(client, Target(namespace or client.namespace, name)))


async def once_answered(client: Client, stored: GpuJob) -> GpuJob:
    """The job once a controller has answered its spec, or as it is after a few seconds."""
    for _ in range(round(_ANSWER_SECONDS / _POLL_SECONDS)):
        if not is_unanswered(stored):
            break
        await asyncio.sleep(_POLL_SECONDS)
        stored = await job(client, stored.namespace, stored.name)
    return stored


async def pods(client: Client, namespace: str, name: str) -> list[Pod] | None:
    """The pods that have this job's label, or None if the user may not list them."""
    return await labelled_pods(client, namespace, f"{JOB_LABEL}={name}")


async def labelled_pods(
    client: Client, namespace: str | None, labels: str, fields: str | None = None
) -> list[Pod] | None:
    return await if_allowed(
        records(client, PODS, read_pod, namespace, labels=labels, fields=fields)
    )


async def pods_by_job(client: Client, batch: Sequence[GpuJob]) -> dict[str, list[Pod] | None]:
    """The pods of each job's current attempt, by the job's UID."""
    return by_job(batch, await labelled_pods(client, *pod_scope(batch)))


def by_job(owners: Iterable[GpuJob], found: list[Pod] | None) -> dict[str, list[Pod] | None]:
    """Sort pods by the UID of their job, keeping only those of its current attempt."""
    owned: dict[str, list[Pod]] = defaultdict(list)
    for pod in found or ():
        owned[pod.owner.uid if pod.owner else ""].append(pod)
    return {j.uid: of_this_attempt(j, None if found is None else owned[j.uid]) for j in owners}


def of_this_attempt(stored: GpuJob, candidates: list[Pod] | None) -> list[Pod] | None:
    """The job's own pods of its current attempt, by index. None if pods are unknown."""
    if candidates is None:
        return None
    attempt = stored.status.attempt if stored.status else 0
    own = (p for p in candidates if p.owner and p.owner.uid == stored.uid and p.attempt == attempt)
    tasks = Job(stored).tasks  # Anyone who may edit a pod can spoil its labels.
    return sorted((p for p in own if p.task in tasks and p.index >= 0), key=lambda pod: pod.index)


async def nodes(client: Client) -> list[Node] | None:
    """The nodes, with the devices that they offer to claims if those may be listed."""
    found, devices = await asyncio.gather(
        if_allowed(records(client, NODES, read_node)), dra.read_devices(client)
    )
    return devices.on_nodes(found) if found and devices else found


async def avoided_nodes(client: Client, namespace: str) -> list[AvoidedNode]:
    def read(where: str | None) -> Awaitable[list[bytes]]:
        return records(client, CONFIG_MAPS, bytes, where, fields=NODE_FAULTS)

    return await avoided_nodes_from(read, namespace)


async def avoided_nodes_from(
    read: Callable[[str | None], Awaitable[list[bytes]]], namespace: str
) -> list[AvoidedNode]:
    """The nodes that all jobs avoid, as far as the user may read the controller's ConfigMap."""
    found = await if_allowed(read(None))
    if found is None:
        found = await if_allowed(read(namespace)) or []
    now = datetime.now(UTC)
    memories = (NodeFaults.read(msgspec.json.decode(config_map)) for config_map in found)
    return [node for memory in memories for node in memory.avoided(now)]


class ClusterUse(NamedTuple):
    """The nodes and the pods on them, with their claimed devices. What is hidden is None."""

    nodes: list[Node] | None
    placed_pods: list[PlacedPod] | None
    sees_all_pods: bool
    """If not, `placed_pods` are those of one namespace."""
    sees_devices: bool = True
    """If not, the user may not list what Dynamic Resource Allocation hands out."""


class ListRecords(Protocol):
    """Answers a query by a list or from a watch. None if the user may not."""

    def __call__(self, query: Query[R], /) -> Awaitable[list[R] | None]: ...


async def cluster_use(client: Client, namespace: str) -> ClusterUse:
    async def listed(query: Query[R]) -> list[R] | None:
        resource, decode, where, _, fields = query
        return await if_allowed(records(client, resource, decode, where, fields=fields))

    return await cluster_use_from(client, listed, namespace)


async def cluster_use_from(client: Client, read: ListRecords, namespace: str) -> ClusterUse:
    """Read all the pods, or those of `namespace` for a user who may list no more."""
    query = Query(PODS, read_placed_pod, fields=PLACED_PODS)
    found, pods, has_dra = await asyncio.gather(
        read(Query(NODES, read_node)), read(query), dra.is_served(client)
    )
    scope = None
    if pods is None:
        scope, pods = namespace, await read(query._replace(namespace=namespace))
    use = ClusterUse(found, pods, scope is None)
    slices = await read(Query(dra.SLICES, read_slice)) if has_dra else []
    if slices == []:
        return use
    classes, claims = await asyncio.gather(
        read(Query(dra.CLASSES, read_device_class)), read(Query(dra.CLAIMS, read_allocation, scope))
    )
    if slices is None or classes is None or claims is None:
        return use._replace(sees_devices=False)
    devices = Devices(classes, slices)
    return use._replace(
        nodes=found and devices.on_nodes(found), placed_pods=pods and devices.on_pods(pods, claims)
    )
