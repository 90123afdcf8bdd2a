"""Which nodes all jobs stay away from, because they were the cause of several jobs' failures.

The controller keeps the faults in one ConfigMap, so that they outlast it and their jobs.
"""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime, timedelta

import msgspec

from gpujob.api.model import Object
from gpujob.api.reasons.diagnoses import GPU_FAULT
from gpujob.api.types.resource import GpuJob

CONFIG_MAP = "gpujob-node-faults"
MEMORY = timedelta(hours=24)
"""How long a fault counts against its node."""

_KEY = "faults.json"
_MOST_FAULTS = 1000
_MOST_AVOIDED = 100  # Every new pod lists them.


class Fault(msgspec.Struct, frozen=True, order=True):
    """One job's failure that a node caused."""

    time: datetime
    node: str
    reason: str
    job: str
    """As `namespace/name`."""
    uid: str


class AvoidedNode(msgspec.Struct, frozen=True):
    name: str
    jobs: tuple[str, ...]
    """Those that it made fail, as `namespace/name`, the latest first."""
    reasons: tuple[str, ...]
    """NodeLost, GpuFault or both."""
    until: datetime
    """When it is used again, unless it causes another failure."""


class NodeFaults(msgspec.Struct, frozen=True, rename="camel"):
    faults: tuple[Fault, ...] = ()
    """The latest of each job on each node, newest first."""
    node_count: int = 0
    """The size of the cluster, when it was last counted."""

    @classmethod
    def read(cls, config_map: Object) -> "NodeFaults":
        """What a ConfigMap holds. One that someone has spoilt holds nothing."""
        try:
            found = msgspec.json.decode(config_map.get("data", {}).get(_KEY, "{}"), type=cls)
        except msgspec.DecodeError:
            return cls()
        return found if all(fault.time.tzinfo for fault in found.faults) else cls()

    def manifest(self) -> Object:
        data = {_KEY: msgspec.json.encode(self).decode()}
        metadata = {"name": CONFIG_MAP}
        return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}

    def avoided(self, now: datetime) -> list[AvoidedNode]:
        """The nodes that two jobs have blamed, the worst first, up to a tenth of the cluster."""
        by_node: dict[str, list[Fault]] = defaultdict(list)
        for fault in self.faults:
            if now < fault.time + MEMORY:
                by_node[fault.node].append(fault)
        found = [
            AvoidedNode(
                node,
                tuple(fault.job for fault in faults),
                tuple(sorted({fault.reason for fault in faults})),
                faults[1].time + MEMORY,
            )
            for node, faults in by_node.items()
            if len(faults) > 1
        ]
        found.sort(key=lambda node: (len(node.jobs), node.until), reverse=True)
        return found[: min(self.node_count // 10, _MOST_AVOIDED)]


def latest(faults: Iterable[Fault], now: datetime) -> tuple[Fault, ...]:
    """The faults that still count: one for each job and node, newest first."""
    by_place = {(f.node, f.uid): f for f in sorted(faults) if now < f.time + MEMORY}
    return tuple(sorted(by_place.values(), reverse=True)[:_MOST_FAULTS])


def faults_of(job: GpuJob) -> set[Fault]:
    """The job's failures that no script can cause: a lost node, and a broken GPU."""
    reasons = {"NodeLost"} if fakes_gpu_faults(job) else {"NodeLost", GPU_FAULT}
    return {
        Fault(failure.time, failure.node, reason, f"{job.namespace}/{job.name}", job.uid)
        for failure in (job.status.failures if job.status else ())
        if failure.node and (reason := failure.diagnosis or failure.reason) in reasons
    }


def fakes_gpu_faults(job: GpuJob) -> bool:
    """Whether it has met a broken GPU on one node after another, until it took the blame itself."""
    failures = job.status.failures if job.status else ()
    alike = [failure for failure in failures if failure.diagnosis == GPU_FAULT]
    has_moved = len({failure.node for failure in alike}) > 1
    return has_moved and any(failure.reason != GPU_FAULT for failure in alike)
