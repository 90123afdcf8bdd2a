"""How full a LocalQueue is."""

from collections.abc import Sequence
from decimal import Decimal

from gpujob.api.model import Object
from gpujob.api.units import parse_quantity
from gpujob.gang.admission.kueue.names import VERSIONS
from gpujob.gang.kinds import Kind, Queues, QueueUsage


def _cluster_queue(queue: Object) -> tuple[Kind, str] | None:
    name = queue.get("spec", {}).get("clusterQueue")
    return (Kind(queue["apiVersion"], "ClusterQueue"), name) if name else None


def _usage(queue: Object, resource: str) -> QueueUsage:
    """How much of a resource a queue uses, and may use.

    A ClusterQueue has the quota. A LocalQueue knows only its own share of what is in use.
    """

    def amounts(flavors: Sequence[Object], field: str) -> list[Decimal]:
        entries = (entry for flavor in flavors for entry in flavor["resources"])
        return [parse_quantity(e.get(field, 0)) for e in entries if e["name"] == resource]

    status, groups = queue.get("status", {}), queue["spec"].get("resourceGroups", ())
    limits = amounts([flavor for group in groups for flavor in group["flavors"]], "nominalQuota")
    return QueueUsage(
        used=sum(amounts(status.get("flavorsReservation", ()), "total"), Decimal()),
        limit=sum(limits, Decimal()) if limits else None,
        waiting=status.get("pendingWorkloads", 0),
        admitted=status.get("admittedWorkloads", 0),
    )


QUEUES = Queues(
    tuple(Kind(version, "LocalQueue") for version in VERSIONS), "localqueue", _usage, _cluster_queue
)
