"""What the cluster's names mean, by the rules of Kubernetes' DNS."""

from collections.abc import Hashable, Iterator

from gpujob.local.node.objects import Pod, PodCondition, Service
from gpujob.runtime import Key, Store

DOMAIN = "cluster.local"

_READY = PodCondition("Ready", "True")


def _has_address(pod: Pod) -> bool:
    return bool(pod.status.pod_ip) and pod.status.phase in ("Pending", "Running")


def _by_address(pod: Pod) -> Iterator[Hashable]:
    if _has_address(pod):
        yield pod.status.pod_ip


def _by_name(pod: Pod) -> Iterator[Hashable]:
    """Index a pod under its namespace, where Services look for it, and under its own name."""
    if _has_address(pod):
        yield (pod.namespace,)
        yield (pod.spec.hostname, pod.spec.subdomain, pod.namespace)


POD_INDEXES = {"address": _by_address, "name": _by_name}


def hostname(pod: Pod) -> str:
    return pod.spec.hostname or pod.name[:63].rstrip("-.")


def full_name(pod: Pod) -> str:
    if pod.spec.subdomain:
        return f"{hostname(pod)}.{pod.spec.subdomain}.{pod.namespace}.svc.{DOMAIN}"
    return hostname(pod)


class Names:
    def __init__(self, pods: Store[Pod], services: Store[Service]) -> None:
        self._pods = pods
        self._services = services

    def addresses(self, name: str) -> list[str] | None:
        """Resolve a name. None means that no Service could have it, and [] that none does yet."""
        match name.split("."):
            case [service_name, namespace, "svc", "cluster", "local"]:
                index: tuple[str, ...] = (namespace,)
            case [host, service_name, namespace, "svc", "cluster", "local"]:
                index = (host, service_name, namespace)
            case _:
                return None
        service = self._services.get(Key(namespace, service_name))
        if service is None or not service.spec.selector:
            return None
        pods = self._pods.by_index("name", index)
        return sorted(pod.status.pod_ip for pod in pods if _publishes(service, pod))

    def name_of(self, address: str) -> str | None:
        return next((full_name(pod) for pod in self._pods.by_index("address", address)), None)

    def is_peer_name(self, name: str, asker: str) -> bool:
        """Whether this is `<host>.<service>` in the namespace of the pod at `asker`."""
        service = name.partition(".")[2]
        pods = self._pods.by_index("address", asker)
        return any(self._services.get(Key(pod.namespace, service)) for pod in pods)


def _publishes(service: Service, pod: Pod) -> bool:
    ready = _READY in pod.status.conditions and not pod.is_leaving
    selected = service.spec.selector.items() <= pod.metadata.labels.items()
    return selected and (ready or service.spec.publish_not_ready_addresses)
