"""What a job needs in order to use the nodes' RDMA fabric, and not fall back to TCP."""

import json
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from math import ceil

from gpujob.api.facts.fabric import EFA, GKE_INTERFACES, GKE_NETWORK, MULTUS_NETWORKS, is_fabric
from gpujob.api.model import Object
from gpujob.capacity.nodes import Node
from gpujob.kube import Client, Resource
from gpujob.sdk.insight import reads
from gpujob.sdk.insight.doctor.checks import Check, passing
from gpujob.sdk.insight.formatting import count, some

_NETWORKS = Resource(
    "k8s.cni.cncf.io/v1", "NetworkAttachmentDefinition", "network-attachment-definitions"
)
_NETWORK_RESOURCE = "k8s.v1.cni.cncf.io/resourceName"
# Both levels of Pod Security refuse a pod that adds IPC_LOCK.
_WITHOUT_CAPABILITIES = ("baseline", "restricted")


def fabric_of(node: Node) -> dict[str, int]:
    """The node's RDMA devices, by resource. GKE lists each network's addresses as well."""
    listed = sorted(node.allocatable.items())
    return {r: int(n) for r, n in listed if n and is_fabric(r) and not r.endswith(".IP")}


async def multus_networks(client: Client, namespace: str) -> dict[str, str]:
    """The names of the namespace's further networks, by the resource that each one attaches."""
    listing = await reads.if_allowed(client.list(_NETWORKS, namespace=namespace))
    found = (network["metadata"] for network in (listing.items if listing else ()))
    return {m.get("annotations", {}).get(_NETWORK_RESOURCE, ""): m["name"] for m in found}


def check_fabric(
    nodes: Sequence[Node],
    networks: Mapping[str, str],
    security_level: str,
    added_gpus: Collection[str] = (),
    gpus_per_pod: int | None = None,
) -> Check | None:
    """Advise on the commonest fabric of the GPU nodes. By default a pod takes a whole node."""
    pools = Counter(
        (tuple(devices.items()), gpus)
        for node in nodes
        if (gpus := node.gpus(added_gpus)) and (devices := fabric_of(node))
    )
    if not pools:
        return None
    [((offered, gpus), size)] = pools.most_common(1)
    wanted = _share(dict(offered), gpus, gpus_per_pod or gpus)
    settings: Object = {"resource": wanted}
    if annotations := _annotations(wanted, networks):
        settings["annotation"] = annotations
    summary = f"{count(size, 'GPU node')} {'has' if size == 1 else 'have'} {some(wanted)}."
    if security_level in _WITHOUT_CAPABILITIES:
        summary += f" The {security_level} level forbids IPC_LOCK, which RDMA may need."
    else:
        settings["capability"] = ["IPC_LOCK"]
    step = passing("For RDMA between nodes", settings)
    return Check("Fabric", "ok", summary, step, settings)


def _share(devices: Mapping[str, int], node_gpus: int, pod_gpus: int) -> dict[str, int]:
    """How many of each of a node's RDMA devices go with so many of its GPUs."""

    def amount(resource: str, offered: int) -> int:
        if resource == EFA:
            return max(1, offered * pod_gpus // node_gpus)
        if resource.startswith("rdma/"):  # One gives every adapter, and the count is of sharers.
            return 1
        return min(offered, ceil(pod_gpus / len(devices)))

    return {resource: amount(resource, offered) for resource, offered in devices.items()}


def _annotations(wanted: Mapping[str, int], networks: Mapping[str, str]) -> dict[str, str]:
    """The annotations that give a pod a network interface for each device."""
    if of_gke := [r.removeprefix(GKE_NETWORK) for r in wanted if r.startswith(GKE_NETWORK)]:
        interfaces = [
            {"interfaceName": f"eth{number}", "network": network}
            for number, network in enumerate(["default", *of_gke])
        ]
        return {
            "networking.gke.io/default-interface": "eth0",
            GKE_INTERFACES: json.dumps(interfaces, separators=(",", ":")),
        }
    attached = [networks[r] for r, number in wanted.items() if r in networks for _ in range(number)]
    return {MULTUS_NETWORKS: ",".join(attached)} if attached else {}
