"""A cluster's jobs, and the GPUs in use on each node."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime

from gpujob.api.facts.gpus import count_gpus
from gpujob.api.facts.node_faults import AvoidedNode
from gpujob.capacity.nodes import Node, PlacedPod
from gpujob.sdk.insight.findings import Result
from gpujob.sdk.insight.reads import ClusterUse
from gpujob.sdk.insight.reports.summaries import Summary


class NodeUse(Result, frozen=True):
    name: str
    gpus: int | None
    """None if the user may not list nodes."""
    used: int
    holders: dict[str, int]
    """GPUs by job or other owner, the most first."""
    trouble: str = ""

    @property
    def free(self) -> int:
        """The GPUs that a new pod could have."""
        return 0 if self.trouble else max((self.gpus or 0) - self.used, 0)


class Overview(Result, frozen=True):
    time: datetime
    jobs: tuple[Summary, ...]
    nodes: tuple[NodeUse, ...]
    """Those that have GPUs."""
    caveats: tuple[str, ...] = ()
    """Why the numbers may be incomplete or old: the fields below, in words."""
    has_all_jobs: bool = True
    sees_nodes: bool = True
    sees_all_pods: bool = True
    outage: str = ""
    """Why the cluster cannot be reached, while that lasts."""
    avoided_nodes: tuple[AvoidedNode, ...] = ()
    """Those that new pods stay away from, since they made several jobs fail."""


def overview_of(
    jobs: Sequence[Summary],
    cluster: ClusterUse,
    home: str,
    now: datetime,
    has_all_jobs: bool = True,
    outage: str = "",
    avoided_nodes: Sequence[AvoidedNode] = (),
) -> Overview:
    """Build the report of `top`.

    `home` is the user's namespace, whose jobs hold GPUs under their bare names.
    """
    counted = "none are" if cluster.placed_pods is None else f"only the pods in {home} are"
    caveats = {
        f"Out of date: {outage}": bool(outage),
        f"Still reading: {len(jobs):,} jobs so far.": not has_all_jobs,
        "You may not list nodes, so free GPUs are unknown.": cluster.nodes is None,
        f"You may not list all pods, so {counted} counted.": not cluster.sees_all_pods,
        "You may not list ResourceSlices and claims, so claimed GPUs are left out.": (
            cluster.nodes is not None and not cluster.sees_devices
        ),
    }
    added = {name for job in jobs for name in job.gpu_resources}
    return Overview(
        now,
        tuple(jobs),
        node_use(cluster.nodes or (), cluster.placed_pods or (), home, added),
        tuple(caveat for caveat, holds in caveats.items() if holds),
        has_all_jobs,
        sees_nodes=cluster.nodes is not None,
        sees_all_pods=cluster.sees_all_pods,
        outage=outage,
        avoided_nodes=tuple(avoided_nodes),
    )


def node_use(
    nodes: Iterable[Node], placed_pods: Iterable[PlacedPod], home: str, added: Collection[str] = ()
) -> tuple[NodeUse, ...]:
    held: dict[str, Counter[str]] = defaultdict(Counter)
    for placed in placed_pods:
        if gpus := count_gpus(placed.requests, added):
            held[placed.node][placed.holder_seen_from(home)] += gpus
    known = {node.name: node for node in nodes}
    sizes = {name: node.gpus(added) for name, node in known.items()}
    names = {name for name, size in sizes.items() if size} | held.keys()
    return tuple(
        NodeUse(
            name,
            sizes.get(name),
            held[name].total(),
            dict(held[name].most_common()),
            known[name].trouble if name in known else "",
        )
        # Shorter names first, so that node-9 comes before node-10.
        for name in sorted(names, key=lambda name: (name.rstrip("0123456789"), len(name), name))
    )
