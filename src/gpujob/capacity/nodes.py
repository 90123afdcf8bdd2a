"""Nodes, and the pods that take up room on them, reduced to what placement depends on."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from datetime import datetime
from decimal import Decimal
from typing import TypedDict

import msgspec

from gpujob.api.facts.gpus import count_gpus, is_claimed_gpu
from gpujob.api.model import Object
from gpujob.api.names import JOB_LABEL
from gpujob.api.pods.requests import Amounts, add_up, pod_requests
from gpujob.api.types.resource import Metadata
from gpujob.api.units import parse_quantity

# A node with these taints is starting, or may come back.
_PASSING_TAINTS = (
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "startup-taint.cluster-autoscaler.kubernetes.io/",
    "karpenter.sh/unregistered",
)
_NO_LIMIT = Decimal(2**31)


class Taint(msgspec.Struct, frozen=True):
    key: str
    effect: str
    value: str = ""

    @property
    def is_passing(self) -> bool:
        return self.key.startswith(_PASSING_TAINTS)

    def __str__(self) -> str:
        pair = f"{self.key}={self.value}" if self.value else self.key
        return f"{pair}:{self.effect}"


class Node(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    allocatable: Amounts
    labels: dict[str, str] = msgspec.field(default_factory=dict)
    taints: tuple[Taint, ...] = ()
    ready: bool = True
    cordoned: bool = False
    uncounted: frozenset[str] = frozenset()
    """Devices that it has, for an unknown number of claims. Any request for them may fit."""
    created: datetime | None = None
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""

    def gpus(self, added: Collection[str] = ()) -> int:
        """How many it has. A device plugin and a driver of claims may list the same ones."""
        claimed = count_gpus({r: n for r, n in self.allocatable.items() if is_claimed_gpu(r)})
        return max(claimed, count_gpus(self.allocatable, added) - claimed)

    def offers(self, resource: str) -> Decimal:
        if resource in self.uncounted:
            return _NO_LIMIT
        return self.allocatable.get(resource, _NO_LIMIT if resource == "pods" else Decimal())

    def lacks(self, requests: Amounts) -> list[str]:
        """The resources that it has too little of, even when empty."""
        return [name for name, amount in requests.items() if amount > self.offers(name)]

    @property
    def trouble(self) -> str:
        return "not ready" if not self.ready else "cordoned" if self.cordoned else ""


class PlacedPod(msgspec.Struct, frozen=True, kw_only=True):
    """A pod on a node, whoever made it."""

    namespace: str
    name: str
    node: str
    requests: Amounts
    holder: str
    """The name of its job, or else its controller or itself as `kind/name`."""
    owner_uid: str = ""
    since: datetime | None = None
    uid: str = ""
    resource_version: str = ""

    def holder_seen_from(self, namespace: str | None) -> str:
        return self.holder if self.namespace == namespace else f"{self.holder} in {self.namespace}"


def in_use(placed_pods: Iterable[PlacedPod]) -> dict[str, Amounts]:
    """What the pods request together, by node."""
    requests = defaultdict(list)
    for placed in placed_pods:
        requests[placed.node].append(placed.requests)
    return {node: add_up(parts) for node, parts in requests.items()}


def requests_of_pod(spec: Object) -> Amounts:
    """What a pod takes of a node: its requests above zero, and one place for a pod."""
    return {name: value for name, value in pod_requests(spec).items() if value > 0} | {
        "pods": Decimal(1)
    }


class _NodeSpec(msgspec.Struct):
    taints: tuple[Taint, ...] = ()
    unschedulable: bool = False


class _NodeStatus(msgspec.Struct):
    allocatable: dict[str, str] = msgspec.field(default_factory=dict)
    conditions: tuple[Object, ...] = ()


class _Node(msgspec.Struct):
    metadata: Metadata
    spec: _NodeSpec = msgspec.field(default_factory=_NodeSpec)
    status: _NodeStatus = msgspec.field(default_factory=_NodeStatus)


def read_node(data: bytes | msgspec.Raw) -> Node:
    node = msgspec.json.decode(data, type=_Node)
    return Node(
        name=node.metadata.name,
        uid=node.metadata.uid,
        resource_version=node.metadata.resource_version,
        labels=node.metadata.labels,
        allocatable={name: parse_quantity(v) for name, v in node.status.allocatable.items()},
        taints=node.spec.taints,
        ready=any(c["type"] == "Ready" and c["status"] == "True" for c in node.status.conditions),
        cordoned=node.spec.unschedulable,
        created=node.metadata.creation_timestamp,
    )


# Decoding into these skips the rest of each pod, which is nearly all of it.
class _Container(TypedDict, total=False):
    resources: Object
    restartPolicy: str


class _PodSpec(TypedDict, total=False):
    nodeName: str
    containers: list[_Container]
    initContainers: list[_Container]
    resources: Object
    overhead: Object


class _PodStatus(msgspec.Struct, rename="camel"):
    start_time: datetime | None = None


class _Pod(msgspec.Struct):
    metadata: Metadata
    spec: _PodSpec
    status: _PodStatus = msgspec.field(default_factory=_PodStatus)


def read_placed_pod(data: bytes | msgspec.Raw) -> PlacedPod:
    pod = msgspec.json.decode(data, type=_Pod)
    metadata = pod.metadata
    owner = next((owner for owner in metadata.owner_references if owner.controller), None)
    stranger = f"{owner.kind.lower()}/{owner.name}" if owner else f"pod/{metadata.name}"
    return PlacedPod(
        namespace=metadata.namespace,
        name=metadata.name,
        uid=metadata.uid,
        resource_version=metadata.resource_version,
        node=pod.spec.get("nodeName", ""),
        requests=requests_of_pod(dict(pod.spec)),
        holder=metadata.labels.get(JOB_LABEL) or stranger,
        owner_uid=owner.uid if owner else "",
        since=pod.status.start_time,
    )
