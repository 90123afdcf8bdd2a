"""Devices under Dynamic Resource Allocation, counted as if they were resources of nodes.

The devices of one driver count as the resource `DRIVER/device`, and MIG instances as `DRIVER/mig`.
If a DeviceClass serves them as an extended resource, such as `nvidia.com/gpu`, they count as that.
Selectors are not evaluated, so a claim may find fewer devices than are counted here, never more.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from gpujob.api.facts.claims import TEMPLATE
from gpujob.api.model import Object
from gpujob.api.pods.requests import Amounts, add_up
from gpujob.api.types.devices import ClaimedDevices
from gpujob.capacity.nodes import Node, PlacedPod

_DRIVER = re.compile(r"""device\.(?:driver\s*==\s*|attributes\[)["']([^"']+)["']""")
_MIG = re.compile(r"""type["'\]\s]*==\s*["']mig["']""")
# On a claim that the scheduler made for a pod's extended resources, which are counted already.
_FOR_EXTENDED_RESOURCE = "resource.kubernetes.io/extended-resource-claim"

_DeviceId = tuple[str, str, str]
"""The names of its driver, its pool and itself."""


class _Record(msgspec.Struct, frozen=True, kw_only=True):
    namespace: str
    name: str
    uid: str
    resource_version: str


class DeviceClass(_Record, frozen=True):
    resource: str
    """`DRIVER/device` or `DRIVER/mig`. Empty if its selectors name no driver."""
    extended_resource: str


class Device(NamedTuple):
    id: _DeviceId
    resource: str
    node: str
    """Empty for one that several nodes can reach."""
    is_shared: bool
    """Whether several claims can have it at once."""
    is_partition: bool
    """Whether it is one of several overlapping ways to divide a GPU."""


class Slice(_Record, frozen=True):
    pool: tuple[str, str]
    generation: int
    devices: tuple[Device, ...]


class Allocation(_Record, frozen=True):
    """The devices that a ResourceClaim holds."""

    pod_uid: str
    """Of the first pod that uses it. Empty if none does."""
    devices: tuple[_DeviceId, ...]


class Devices:
    """A cluster's DeviceClasses and ResourceSlices."""

    def __init__(self, classes: Sequence[DeviceClass] = (), slices: Sequence[Slice] = ()) -> None:
        self._classes = {each.name: each.resource for each in classes}
        self._extended: dict[str, set[str]] = defaultdict(set)
        for each in classes:
            if each.extended_resource:
                self._extended[each.resource].add(each.extended_resource)
        # While a driver rewrites a pool, the slices of its last generation are still there.
        newest = {s.pool: s.generation for s in sorted(slices, key=lambda s: s.generation)}
        current = (s for s in slices if s.generation == newest[s.pool])
        self._devices = {device.id: device for s in current for device in s.devices}

    def on_nodes(self, nodes: Iterable[Node]) -> list[Node]:
        """The nodes, with their devices among what they offer."""
        counts: dict[str, Counter[str]] = defaultdict(Counter)
        uncounted: dict[str, set[str]] = defaultdict(set)
        for device in self._devices.values():
            resource = self._counts_as(device.resource)
            counts[device.node][resource] += not device.is_partition
            # Of several extended resources, only selectors could tell which one this device is.
            uncounted[device.node] |= self._extended[device.resource] - {resource}
            if device.is_shared or device.is_partition or not device.node:
                uncounted[device.node].add(resource)
        return [
            replace(
                node,
                # A device plugin may list the same GPUs, so the two are not added up.
                allocatable=node.allocatable
                | {r: max(Decimal(n), node.offers(r)) for r, n in counts[node.name].items()},
                uncounted=frozenset(uncounted[node.name] | uncounted[""]),
            )
            for node in nodes
        ]

    def on_pods(self, pods: Iterable[PlacedPod], claims: Iterable[Allocation]) -> list[PlacedPod]:
        """The pods, with the devices of their claims among what they request."""
        held: dict[str, list[Amounts]] = defaultdict(list)
        for claim in claims:
            for device in filter(None, map(self._devices.get, claim.devices)):
                held[claim.pod_uid].append({self._counts_as(device.resource): Decimal(1)})
        return [
            replace(pod, requests=add_up([pod.requests, *held[pod.uid]]))
            if pod.uid in held
            else pod
            for pod in pods
        ]

    def claimed_by(self, kind: str, claim: Object) -> list[ClaimedDevices]:
        """What a ResourceClaim or ResourceClaimTemplate asks for: at least one entry."""
        empty = ClaimedDevices(kind, claim["metadata"]["name"])
        return [self._claimed(empty, request) for request in _requests(kind, claim)] or [empty]

    def _claimed(self, entry: ClaimedDevices, request: Object) -> ClaimedDevices:
        choices = request.get("firstAvailable") or [request["exactly"]]
        resources = {self._resource_of(choice["deviceClassName"]) for choice in choices}
        resource = resources.pop() if len(resources) == 1 else ""
        counts = {self._count(choice, resource) for choice in choices}
        varies = len(counts) > 1 or any(map(_takes_all, choices))
        count = counts.pop() if len(counts) == 1 else 0
        return replace(
            entry, request=request["name"], resource=resource, count=count, varies=varies
        )

    def _count(self, request: Object, resource: str) -> int:
        """How many devices a request asks for, or zero if that is unknown.

        A request for all of a node's devices has a known number if the nodes are alike.
        """
        if not _takes_all(request):
            return int(request.get("count", 1))
        devices = (d for d in self._devices.values() if self._counts_as(d.resource) == resource)
        sizes = set(Counter(device.node for device in devices).values())
        return sizes.pop() if len(sizes) == 1 and not request.get("selectors") else 0

    def _resource_of(self, class_name: str) -> str:
        """The resource that a DeviceClass's devices count as.

        A class that could not be read is taken to have its driver's name, as most do.
        """
        return self._counts_as(self._classes.get(class_name, f"{class_name}/device"))

    def _counts_as(self, resource: str) -> str:
        names = self._extended[resource]
        return next(iter(names)) if len(names) == 1 else resource


def takes_whole_nodes(kind: str, claim: Object) -> bool:
    """Whether it asks for all of a node's devices, so that only the slices can say how many."""
    requests = _requests(kind, claim)
    return any(_takes_all(c) for r in requests for c in r.get("firstAvailable") or [r["exactly"]])


def _requests(kind: str, claim: Object) -> list[Object]:
    spec = claim["spec"]["spec"] if kind == TEMPLATE else claim["spec"]
    return list(spec.get("devices", {}).get("requests") or ())


def _takes_all(request: Object) -> bool:
    return request.get("allocationMode") == "All"


def read_device_class(data: bytes | msgspec.Raw) -> DeviceClass:
    found = msgspec.json.decode(data)
    selectors = " ".join(s["cel"]["expression"] for s in found["spec"].get("selectors", ()))
    driver = _DRIVER.search(selectors)
    return DeviceClass(
        _resource(driver[1], is_mig=bool(_MIG.search(selectors))) if driver else "",
        found["spec"].get("extendedResourceName", ""),
        **_identity(found),
    )


def read_slice(data: bytes | msgspec.Raw) -> Slice:
    found = msgspec.json.decode(data)
    spec = found["spec"]
    pool = spec["driver"], spec["pool"]["name"]
    return Slice(pool, spec["pool"]["generation"], tuple(_devices(spec)), **_identity(found))


def _devices(spec: Object) -> Iterator[Device]:
    for device in spec.get("devices") or ():
        kind = device.get("attributes", {}).get("type", {}).get("string")
        if kind != "vfio":  # NVIDIA's driver lists a GPU again, for virtual machines.
            yield Device(
                (spec["driver"], spec["pool"]["name"], device["name"]),
                _resource(spec["driver"], is_mig=kind == "mig"),
                spec.get("nodeName") or device.get("nodeName", ""),
                is_shared=device.get("allowMultipleAllocations", False),
                is_partition=kind == "mig" and "consumesCounters" in device,
            )


def read_allocation(data: bytes | msgspec.Raw) -> Allocation:
    found = msgspec.json.decode(data)
    status = found.get("status", {})
    users = [user["uid"] for user in status.get("reservedFor", ()) if user["resource"] == "pods"]
    results = status.get("allocation", {}).get("devices", {}).get("results", ())
    if _FOR_EXTENDED_RESOURCE in found["metadata"].get("annotations", ()):
        results = ()
    devices = ((r["driver"], r["pool"], r["device"]) for r in results if not r.get("adminAccess"))
    return Allocation(users[0] if users else "", tuple(devices), **_identity(found))


def _resource(driver: str, *, is_mig: bool) -> str:
    return f"{driver}/{'mig' if is_mig else 'device'}"


def _identity(found: Object) -> dict[str, str]:
    metadata = found["metadata"]
    return {
        "namespace": metadata.get("namespace", ""),
        "name": metadata["name"],
        "uid": metadata["uid"],
        "resource_version": metadata["resourceVersion"],
    }
