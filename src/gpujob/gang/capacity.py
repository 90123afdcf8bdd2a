"""Which nodes a job's pods could use, were those empty. In doubt, a node counts as usable."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Self

from gpujob.api.job import Job
from gpujob.api.model import Object, fingerprint
from gpujob.api.quorum import Quorum
from gpujob.api.usage import Amounts, add_up, pod_requests

# A node with these taints is starting, or may come back.
_PASSING_TAINTS = ("node.kubernetes.io/", "node.cloudprovider.kubernetes.io/")


@dataclass(frozen=True)
class Node:
    name: str
    allocatable: Amounts
    labels: Mapping[str, str] = field(default_factory=dict)
    taints: Sequence[Object] = ()


@dataclass(frozen=True)
class Shape:
    """What one pod needs of a node. Pods with equal needs have equal shapes."""

    key: str
    requests: Amounts = field(compare=False)
    rules: Object = field(compare=False)

    @classmethod
    def of(cls, pod: Object) -> Self:
        affinity = pod.get("affinity", {}).get("nodeAffinity", {})
        required = affinity.get("requiredDuringSchedulingIgnoredDuringExecution", {})
        rules = {
            "selector": pod.get("nodeSelector", {}),
            "terms": required.get("nodeSelectorTerms", []),
            "tolerations": pod.get("tolerations", []),
        }
        requests = {name: amount for name, amount in pod_requests(pod).items() if amount}
        return cls(fingerprint([requests, rules]), requests, rules)

    def copies_on(self, node: Node, most: int) -> int:
        if not self._accepts(node):
            return 0
        room = (node.allocatable.get(name, 0) // need for name, need in self.requests.items())
        return int(min([most, node.allocatable.get("pods", most), *room]))

    def _accepts(self, node: Node) -> bool:
        terms, tolerations = self.rules["terms"], self.rules["tolerations"]
        return (
            self.rules["selector"].items() <= node.labels.items()
            and (not terms or any(_matches(term, node.labels) for term in terms))
            and all(_is_borne(taint, tolerations) for taint in node.taints)
        )


@dataclass(frozen=True)
class Demand:
    quorum: Quorum
    shapes: Mapping[str, Shape]

    @classmethod
    def of(cls, job: Job, quorum: Quorum) -> Self:
        tasks = (name for name, count in quorum.unfinished.items() if count)
        return cls(quorum, {name: Shape.of(job.tasks[name].template["spec"]) for name in tasks})


class Census:
    """The nodes at one time. With None for `nodes`, anything might fit anywhere."""

    _PLENTY = 1_000_000

    def __init__(self, nodes: Sequence[Node] | None, taken: datetime) -> None:
        self.taken = taken
        self._nodes = nodes
        self._names = {node.name for node in nodes or ()}
        self._rooms: dict[Shape, dict[str, int]] = {}
        self._verdicts: dict[object, bool] = {}

    def could_use(self, demand: Demand, nodes: frozenset[str]) -> bool:
        rooms = (self._room(shape) for shape in demand.shapes.values())
        return not nodes <= self._names or any(not nodes.isdisjoint(room) for room in rooms)

    def is_too_small(self, demand: Demand) -> bool:
        """Only by counts that no packing could beat, so that True is certain."""
        if self._nodes is None:
            return False
        quorum = demand.quorum
        key = (repr(quorum), *demand.shapes.values())
        if key not in self._verdicts:
            self._verdicts[key] = not self._has_places(demand) or self._lacks_in_total(demand)
        return self._verdicts[key]

    def _has_places(self, demand: Demand) -> bool:
        unfinished = demand.quorum.unfinished
        places = {
            task: min(unfinished[task], sum(self._room(shape).values()))
            for task, shape in demand.shapes.items()
        }
        return demand.quorum.is_met(places)

    def _lacks_in_total(self, demand: Demand) -> bool:
        quorum = demand.quorum
        needed = add_up(
            {name: amount * quorum.minimums[task] for name, amount in shape.requests.items()}
            for task, shape in demand.shapes.items()
            if quorum.binds_tasks and task in quorum.minimums
        )
        usable = {name for shape in demand.shapes.values() for name in self._room(shape)}
        offered = add_up(node.allocatable for node in self._nodes or () if node.name in usable)
        return any(amount > offered.get(name, 0) for name, amount in needed.items())

    def _room(self, shape: Shape) -> dict[str, int]:
        if shape not in self._rooms:
            copies = ((n.name, shape.copies_on(n, self._PLENTY)) for n in self._nodes or ())
            self._rooms[shape] = {name: count for name, count in copies if count}
        return self._rooms[shape]


def _matches(term: Object, labels: Mapping[str, str]) -> bool:
    return all(_holds(rule, labels.get(rule["key"])) for rule in term.get("matchExpressions", ()))


def _holds(rule: Object, value: str | None) -> bool:
    values = rule.get("values", ())
    return {
        "In": value in values,
        "NotIn": value not in values,
        "Exists": value is not None,
        "DoesNotExist": value is None,
    }.get(rule["operator"], True)


def _is_borne(taint: Object, tolerations: Sequence[Object]) -> bool:
    key = taint["key"]
    # Admission may add the toleration for a taint that is named after a device, as GPUs' are.
    if taint["effect"] == "PreferNoSchedule" or key.startswith(_PASSING_TAINTS) or "gpu" in key:
        return True
    return any(
        t.get("key", "") in ("", key)
        and t.get("effect", "") in ("", taint["effect"])
        and (t.get("operator", "Equal") != "Equal" or t.get("value", "") == taint.get("value", ""))
        for t in tolerations
    )
