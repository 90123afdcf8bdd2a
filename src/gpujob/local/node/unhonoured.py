"""Which of a pod's fields the node does not honour."""

from collections.abc import Iterator
from typing import Any

import msgspec

from gpujob.local.node.objects import Pod

# The API server adds such a volume to every pod. It is not mounted: pods cannot reach the API.
TOKEN_VOLUME_PREFIX = "kube-api-access-"

# The scheduler and admission act on these, or they are about images, which are ignored anyway.
_NOT_FOR_THE_NODE = frozenset(
    {
        "affinity",
        "automountServiceAccountToken",
        "enableServiceLinks",
        "imagePullPolicy",
        "imagePullSecrets",
        "nodeSelector",
        "os",
        "overhead",
        "preemptionPolicy",
        "priority",
        "priorityClassName",
        "schedulerName",
        "schedulingGates",
        "serviceAccount",
        "tolerations",
        "topologySpreadConstraints",
    }
)
# These are decoded, for the downward API. Enforcing them takes a cgroup or a disk quota.
_NOT_ENFORCED = frozenset(
    f"spec.{containers}[].resources.limits.{resource}"
    for containers in ("containers", "initContainers")
    for resource in ("cpu", "memory", "ephemeral-storage")
)


def decode_pod(data: bytes | msgspec.Raw) -> Pod:
    pod = msgspec.json.decode(data, type=Pod)
    spec = msgspec.json.decode(data)["spec"]
    if spec.get("dnsPolicy") in ("ClusterFirst", "ClusterFirstWithHostNet"):
        del spec["dnsPolicy"]
    dropped = _dropped(spec, msgspec.to_builtins(pod.spec), "spec")
    return msgspec.structs.replace(pod, unhonoured=tuple(dict.fromkeys(dropped)))


def _dropped(given: Any, kept: Any, path: str) -> Iterator[str]:
    """Yield the path of each field with a value that decoding left out or nothing enforces."""
    if isinstance(given, list):
        for given_item, kept_item in zip(given, kept, strict=True):
            yield from _dropped(given_item, kept_item, f"{path}[]")
    elif isinstance(given, dict):
        if path == "spec.volumes[]" and given["name"].startswith(TOKEN_VOLUME_PREFIX):
            return
        for key, value in given.items():
            if key in kept and f"{path}.{key}" not in _NOT_ENFORCED:
                yield from _dropped(value, kept[key], f"{path}.{key}")
            elif value and key not in _NOT_FOR_THE_NODE:
                yield f"{path}.{key}"
