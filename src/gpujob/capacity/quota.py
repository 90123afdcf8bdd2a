"""Whether a demand fits in a ResourceQuota."""

from dataclasses import dataclass
from decimal import Decimal
from typing import Self

from gpujob.api.job import Job
from gpujob.api.model import Object
from gpujob.api.pods.requests import Amounts, quota_usage
from gpujob.api.units import parse_quantity
from gpujob.capacity.demand import Demand
from gpujob.capacity.verdict import Busy, Fits, Never, Unknown, Verdict


@dataclass(frozen=True)
class Quota:
    hard: Amounts
    used: Amounts

    @classmethod
    def read(cls, quota: Object, job: Job) -> Self | None:
        """Read a quota that has refused a pod of the job.

        It gives None for one that may count only some of the job's tasks.
        """
        spec = quota["spec"]
        if len(job.tasks) > 1 and (spec.get("scopes") or spec.get("scopeSelector")):
            return None
        hard, used = (
            {key: parse_quantity(value) for key, value in (part or {}).items()}
            for part in (spec.get("hard"), quota.get("status", {}).get("used"))
        )
        return cls(hard, used)

    def left(self, key: str) -> Decimal:
        return max(self.hard[key] - self.used.get(key, 0), Decimal())


def quota_needs(demand: Demand) -> Amounts:
    """The least that the quorum counts for, under each key that a quota may limit."""
    usage = {task: quota_usage(shape.spec) for task, shape in demand.shapes.items()}
    keys = {key for amounts in usage.values() for key in amounts}
    return {k: demand.least({t: u[k] for t, u in usage.items() if k in u}) for k in keys}


def fit_quota(demand: Demand, quota: Quota) -> Verdict:
    needs = quota_needs(demand)
    over = [key for key in quota.hard if needs.get(key, 0) > quota.left(key)]
    if beyond := [key for key in over if needs[key] > quota.hard[key]]:
        return Never(beyond[0])
    if over:
        return Busy(over[0])
    # Check one real choice of pods too. The needs above are the least under each key, and different
    # pods may be the cheapest under different keys.
    pods = demand.quorum.members()
    usage = [(quota_usage(demand.shapes[task].spec), count) for task, count in pods.items()]
    fits = all(sum(u.get(key, 0) * n for u, n in usage) <= quota.left(key) for key in quota.hard)
    return Fits() if fits else Unknown()
