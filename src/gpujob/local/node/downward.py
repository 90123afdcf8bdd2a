"""The downward API: what a pod can be told about itself."""

import json
import math
import os
import shutil

from gpujob.api.units import parse_quantity
from gpujob.local.node.objects import FieldRef, Pod, ResourceFieldRef
from gpujob.local.pki import LOOPBACK


def field_value(reference: FieldRef, pod: Pod, address: str) -> str:
    maps = {
        "metadata.labels": pod.metadata.labels,
        "metadata.annotations": pod.metadata.annotations,
    }
    path, subscript, key = reference.field_path.removesuffix("']").partition("['")
    if subscript:
        return maps[path].get(key, "")
    if path in maps:
        pairs = sorted(maps[path].items())
        return "\n".join(f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in pairs)
    return {
        "metadata.name": pod.name,
        "metadata.namespace": pod.namespace,
        "metadata.uid": pod.uid,
        "spec.nodeName": pod.spec.node_name,
        "spec.serviceAccountName": pod.spec.service_account_name,
        "status.hostIP": LOOPBACK,
        "status.hostIPs": LOOPBACK,
        "status.podIP": address,
        "status.podIPs": address,
    }[path]


def resource_value(reference: ResourceFieldRef, pod: Pod, container: str = "") -> str:
    name = reference.container_name or container
    containers = (*pod.spec.init_containers, *pod.spec.containers)
    kind, _, resource = reference.resource.partition(".")
    amount: str | int = _whole_machine(resource) if kind == "limits" else 0
    for spec in containers:
        if spec.name == name:
            amount = getattr(spec.resources, kind).get(resource, amount)
    return str(math.ceil(parse_quantity(str(amount)) / (parse_quantity(reference.divisor) or 1)))


def _whole_machine(resource: str) -> int:
    """Return the machine's real size, for unset limits. The node's capacity is made up."""
    return {
        "cpu": len(os.sched_getaffinity(0)),
        "memory": os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
        "ephemeral-storage": shutil.disk_usage("/").total,
    }.get(resource, 0)
