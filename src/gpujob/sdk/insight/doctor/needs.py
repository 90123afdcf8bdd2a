"""What this cluster needs from a job, each with the flag of `run` that gives it.

A need is a warning if a job cannot run without it. What the cluster does not need is left out.
"""

import asyncio
import re
from collections import Counter
from collections.abc import Collection, Sequence

from gpujob.api.facts.gpus import count_gpus
from gpujob.api.job import Job
from gpujob.api.model import Object
from gpujob.api.types.resource import GpuJob
from gpujob.capacity.matching import untolerated
from gpujob.capacity.nodes import Node
from gpujob.kube import PODS, Client, Forbidden, KubeError, Resource
from gpujob.sdk.insight import reads
from gpujob.sdk.insight.doctor.checks import Check
from gpujob.sdk.insight.findings import Step
from gpujob.sdk.insight.formatting import count, some
from gpujob.sdk.jobs.queues import QUEUE_KINDS, first_served

_NAMESPACES = Resource("v1", "Namespace", "namespaces", namespaced=False)
_RUNTIMES = Resource("node.k8s.io/v1", "RuntimeClass", "runtimeclasses", namespaced=False)
_ENFORCE = "pod-security.kubernetes.io/enforce"
_VIOLATION = re.compile(r'violates PodSecurity "(\w+):')
_PLAIN_POD = {
    "metadata": {"generateName": "gpujob-doctor-"},
    "spec": {"containers": [{"name": "main", "image": "gpujob.invalid/none"}]},
}


async def check_needs(
    client: Client, namespace: str, nodes: Sequence[Node] | None, jobs: Sequence[GpuJob]
) -> list[Check]:
    runtimes, level, queues = await asyncio.gather(
        reads.if_allowed(client.list(_RUNTIMES)),
        _security_level(client, namespace),
        asyncio.gather(*(_queues(client, namespace, system) for system in QUEUE_KINDS)),
    )
    added = {name for job in jobs for name in Job(job).added_gpus}
    found = [
        check_taints(nodes or (), added),
        check_runtime(runtimes.items if runtimes else ()),
        check_security(namespace, level),
        *queues,
    ]
    return [check for check in found if check]


def check_taints(nodes: Sequence[Node], added_gpus: Collection[str] = ()) -> Check | None:
    pools = Counter(
        tuple(sorted(str(taint) for taint in untolerated({}, node) if not taint.is_passing))
        for node in nodes
        if count_gpus(node.allocatable, added_gpus)
    )
    if not any(pools):
        return None
    untainted = pools.pop((), 0)
    parts = [f"{count(n, 'node')} with {' and '.join(taints)}" for taints, n in pools.most_common()]
    fewest = min(pools, key=lambda taints: (len(taints), -pools[taints]))
    flags = " ".join(f"--toleration {taint}" for taint in fewest)
    return Check(
        "Tolerations",
        "ok" if untainted else "warning",
        f"{'Some' if untainted else 'All'} GPU nodes are tainted: {some(parts)}.",
        Step(f"To run on {count(pools[fewest], 'such node')}, pass {flags}"),
    )


def check_runtime(classes: Sequence[Object]) -> Check | None:
    """Advise on `--runtime-class`. The API does not show whether NVIDIA's is the default."""
    names = [c["metadata"]["name"] for c in classes if c["handler"].startswith("nvidia")]
    if not names:
        return None
    summary = f"NVIDIA's runtime has a class, {some(sorted(names))}, so it may not be the default."
    step = Step(f"If a job sees no GPU, pass --runtime-class {min(names, key=len)}")
    return Check("Runtime", "ok", summary, step)


def check_security(namespace: str, level: str) -> Check | None:
    summary = f"{namespace} enforces the {level} Pod Security level."
    if level == "restricted":
        step = Step("For a user other than root that the image works with, pass --run-as-user 1000")
        return Check("Security", "warning", summary, step)
    if level == "baseline":
        return Check("Security", "ok", f"{summary} A job needs no flag for it.")
    return None


def check_queues(system: str, queues: Sequence[Object] | None) -> Check:
    """Advise on `--queue`. `queues` is None if the user may not list them."""
    ask = Step("Ask an administrator for one, and pass --queue NAME")
    if queues is None:
        return Check(
            "Queue", "warning", f"{system} is installed. You may not list its queues.", ask
        )
    specs = [queue.get("spec", {}) for queue in queues]
    parents = {spec.get("parent") or spec.get("parentQueue") for spec in specs} | {"root"}
    names = sorted({queue["metadata"]["name"] for queue in queues} - parents)  # Leaves take jobs.
    if not names:
        return Check("Queue", "warning", f"{system} is installed, with no queue for you.", ask)
    step = Step(f"To run in one, pass --queue {names[0]}")
    return Check("Queue", "ok", f"{system} has {count(len(names), 'queue')}: {some(names)}.", step)


async def _queues(client: Client, namespace: str, system: str) -> Check | None:
    if not (resource := await first_served(client, QUEUE_KINDS[system])):
        return None
    listing = await reads.if_allowed(client.list(resource, namespace=namespace))
    return check_queues(system, listing.items if listing else None)


async def _security_level(client: Client, namespace: str) -> str:
    found = await reads.if_allowed(client.get(_NAMESPACES, namespace))
    if found and (level := found["metadata"].get("labels", {}).get(_ENFORCE)):
        return str(level)
    try:  # The cluster's default level shows nowhere but in a refusal.
        await client.create(PODS, _PLAIN_POD, namespace=namespace, dry_run=True)
    except KubeError as refusal:
        if isinstance(refusal, Forbidden) and (violation := _VIOLATION.search(str(refusal))):
            return violation[1]
    return ""
