"""What a pod asks for: resources, counted as Kubernetes counts them, and claims."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from decimal import Decimal

from gpujob.api.model import Object
from gpujob.api.units import parse_quantity

Amounts = dict[str, Decimal]

_LIMITED = ("cpu", "memory", "ephemeral-storage")


def pod_requests(pod_spec: Object) -> Amounts:
    return _pod_total(pod_spec, requests_of)


def quota_usage(pod_spec: Object) -> Amounts:
    """What one pod counts for, under each key that a ResourceQuota may limit."""
    usage = {"pods": Decimal(1), "count/pods": Decimal(1)}
    for name, amount in pod_requests(pod_spec).items():
        usage[name] = usage[f"requests.{name}"] = amount
    limits = _pod_total(pod_spec, _limits_of)
    return usage | {f"limits.{name}": limits[name] for name in _LIMITED if name in limits}


def add_up(parts: Iterable[Amounts]) -> Amounts:
    total: Amounts = defaultdict(Decimal)
    for part in parts:
        for name, amount in part.items():
            total[name] += amount
    return dict(total)


def requests_of(container: Object) -> Amounts:
    """What a container requests. As in the API server, a limit stands in for a missing request."""
    return _limits_of(container) | _amounts((container.get("resources") or {}).get("requests"))


def _limits_of(container: Object) -> Amounts:
    return _amounts((container.get("resources") or {}).get("limits"))


def _amounts(quantities: Object | None) -> Amounts:
    amounts = {}
    for name, quantity in (quantities or {}).items():
        with suppress(ValueError):  # Validation reports it.
            amounts[name] = parse_quantity(quantity)
    return amounts


def _pod_total(pod_spec: Object, of: Callable[[Object], Amounts]) -> Amounts:
    """The most that a pod needs at any one time, with its overhead.

    Init containers run one by one, each beside the sidecars that come before it.
    """
    sidecars: Amounts = {}
    moments = []
    for container in pod_spec.get("initContainers") or ():
        moments.append(add_up([sidecars, of(container)]))
        if container.get("restartPolicy") == "Always":
            sidecars = moments[-1]
    moments.append(add_up([sidecars, *map(of, pod_spec.get("containers") or ())]))
    peak = {name: max(m.get(name, Decimal()) for m in moments) for m in moments for name in m}
    return add_up([peak | of(pod_spec), _amounts(pod_spec.get("overhead"))])


def mounted_claims(pod_spec: Object) -> list[str]:
    """The names of the PersistentVolumeClaims among a pod's volumes."""
    sources = (
        volume.get("persistentVolumeClaim") or {} for volume in pod_spec.get("volumes") or ()
    )
    return [name for source in sources if (name := source.get("claimName"))]
