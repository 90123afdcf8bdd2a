"""What a job asks of nodes and quotas."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Self

from gpujob.api.job import Job, dependencies
from gpujob.api.model import Object, fingerprint
from gpujob.api.pods.requests import Amounts, add_up
from gpujob.api.quorum import Quorum
from gpujob.capacity.nodes import requests_of_pod

_RULES = ("nodeName", "nodeSelector", "affinity", "tolerations")


@dataclass(frozen=True)
class Shape:
    """What one pod needs of a node. Pods with equal needs have equal shapes."""

    key: str
    requests: Amounts = field(compare=False)
    spec: Object = field(compare=False, repr=False)

    @classmethod
    def of_pod(cls, spec: Object) -> Self:
        requests = requests_of_pod(spec)
        return cls(fingerprint([requests, *map(spec.get, _RULES)]), requests, spec)

    @classmethod
    def of_template(cls, spec: Object) -> Self:
        """A template's shape, with the tolerations that admission may add.

        It adds them for the pod's devices, or from its RuntimeClass.
        """
        keys = (
            [""] if spec.get("runtimeClassName") else [*filter(_is_device, requests_of_pod(spec))]
        )
        added = [{"key": key, "operator": "Exists"} for key in keys]
        return cls.of_pod({**spec, "tolerations": [*(spec.get("tolerations") or ()), *added]})

    def claiming(self, devices: Amounts) -> Self:
        """The same shape with the devices of the pod's claims, which its spec only names."""
        if not devices:
            return self
        requests = add_up([self.requests, devices])
        return replace(self, key=fingerprint([self.key, devices]), requests=requests)


@dataclass(frozen=True)
class Demand:
    """Pods that are of use only once a quorum of them has room."""

    quorum: Quorum
    shapes: Mapping[str, Shape]
    """By task, what a pod needs of a node. Only the tasks that have pods to count are here."""
    added_gpus: tuple[str, ...] = ()

    @classmethod
    def of(cls, job: Job, quorum: Quorum, admitted: Mapping[str, Object] | None = None) -> Self:
        """What the quorum's pods need.

        `admitted` has the spec of a real pod, by task, which says more than its template.
        """
        shapes = {
            name: Shape.of_pod(admitted[name])
            if admitted and name in admitted
            else Shape.of_template(job.tasks[name].template.get("spec") or {})
            for name, count in quorum.unfinished.items()
            if count
        }
        shapes = {name: shape.claiming(job.claimed_gpus(name)) for name, shape in shapes.items()}
        return cls(quorum, shapes, job.added_gpus)

    @classmethod
    def all_of(
        cls, job: Job, pods: Mapping[str, int], admitted: Mapping[str, Object] | None = None
    ) -> Self:
        """So many pods of each task, with none to spare."""
        return cls.of(job, Quorum(sum(pods.values()), dict(pods), dict(pods)), admitted)

    @property
    def pods(self) -> dict[str, int]:
        return {task: self.quorum.unfinished[task] for task in self.shapes}

    def asks(self, resource: str) -> dict[str, Decimal]:
        """How much of the resource one pod asks for, by task."""
        return {t: s.requests[resource] for t, s in self.shapes.items() if resource in s.requests}

    def cheapest(self, price: Mapping[str, Decimal]) -> dict[str, int]:
        """By task, the quorum that costs least at these prices for a pod."""
        return self.quorum.members(sorted(self.shapes, key=lambda task: price.get(task, 0)))

    def least(self, price: Mapping[str, Decimal]) -> Decimal:
        return Decimal(sum(price.get(task, 0) * n for task, n in self.cheapest(price).items()))


def stages(job: Job) -> list[Demand]:
    """For each step of `dependsOn`, every pod that is there once that step has begun."""
    ended: dict[str, set[str]] = {name: set() for name in job.tasks}
    for _ in job.tasks:  # No chain is longer.
        ended = {name: _ended_before(job, name, ended) for name in job.tasks}
    return [
        Demand.all_of(
            job, {n: t.replicas for n, t in job.tasks.items() if n not in gone and ended[n] <= gone}
        )
        for gone in dict.fromkeys(map(frozenset, ended.values()))
    ]


def _ended_before(job: Job, name: str, ended: Mapping[str, set[str]]) -> set[str]:
    rule = job.tasks[name].depends_on
    others = [other for other in dependencies(job.tasks[name]) if other in ended]
    if not (rule and others):
        return set()
    each = [
        ended[other] | ({other} if rule.condition == "Succeeded" else set()) for other in others
    ]
    return set.intersection(*each) if rule.iteration == "any" else set.union(*each)


def _is_device(resource: str) -> bool:
    return "/" in resource
