"""How many of a job's pods the nodes have room for.

Each count is an upper bound, exact for a job of one task. So "it does not fit" is never wrong.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property

from gpujob.api.model import Object
from gpujob.api.names import GPU
from gpujob.api.usage import Amounts
from gpujob.capacity.matching import admits
from gpujob.capacity.nodes import Node, requests_of_pod
from gpujob.sdk.insight.why.snapshot import Snapshot

_NOTHING = Decimal()


@dataclass(frozen=True)
class Demand:
    """The pods of one task."""

    task: str
    count: int
    spec: Object
    nodes: Sequence[Node]

    @cached_property
    def requests(self) -> Amounts:
        return requests_of_pod(self.spec)

    @cached_property
    def usable_nodes(self) -> list[Node]:
        return [node for node in self.nodes if not self.outgrows(node) and admits(self.spec, node)]

    def outgrows(self, node: Node) -> list[str]:
        """The resources that the node has too little of, even when empty."""
        return [name for name, n in self.requests.items() if n > node.allocatable.get(name, 0)]

    def room(self, used: Mapping[str, Amounts], resources: Iterable[str] = ()) -> int:
        """How many such pods fit, going by these resources or else by all."""
        asked = {name: self.requests[name] for name in resources or self.requests}
        return sum(
            min(int(free(node, used, name) // value) for name, value in asked.items())
            for node in self.usable_nodes
        )


def demands(snapshot: Snapshot) -> list[Demand]:
    return [
        Demand(task, count, _spec(snapshot, task), snapshot.nodes or ())
        for task, count in snapshot.wanted.items()
    ]


def free(node: Node, used: Mapping[str, Amounts], resource: str) -> Decimal:
    taken = used.get(node.name, {}).get(resource, _NOTHING)
    return max(node.allocatable.get(resource, _NOTHING) - taken, _NOTHING)


def needed(wanted: Iterable[Demand], resource: str) -> Decimal:
    return sum((d.requests.get(resource, _NOTHING) * d.count for d in wanted), _NOTHING)


def pool(wanted: Iterable[Demand], resource: str) -> list[Node]:
    """The nodes that could supply the resource to the pods that ask for it."""
    usable = (node for d in wanted if resource in d.requests for node in d.usable_nodes)
    return list({node.name: node for node in usable}.values())


def scarce(wanted: Sequence[Demand], used: Mapping[str, Amounts]) -> str | None:
    """A resource for lack of which the pods do not all fit. GPUs are named before others."""
    resources = sorted({name for d in wanted for name in d.requests}, key=lambda r: (r != GPU, r))
    for name in resources:
        supply = sum(free(node, used, name) for node in pool(wanted, name))
        if supply < needed(wanted, name) or any(
            d.room(used, [name]) < d.count for d in wanted if name in d.requests
        ):
            return name
    # Each resource may be there, but on different nodes.
    cramped = (d for d in wanted if d.room(used) < d.count)
    return next((name for d in cramped for name in resources if name in d.requests), None)


def _spec(snapshot: Snapshot, task: str) -> Object:
    if admitted := snapshot.pod_specs.get(task):
        return admitted
    spec = snapshot.job.tasks[task].template.get("spec") or {}
    # Many clusters add these on admission. Without a pod to look at, assume that this one does.
    added = [{"key": name, "operator": "Exists"} for name in requests_of_pod(spec) if "/" in name]
    return {**spec, "tolerations": [*(spec.get("tolerations") or ()), *added]}
