"""What this cluster needs from a job, as flags of `run` and as settings for a project.

A need is a warning if a job cannot run without it. What the cluster does not need is left out.
"""

import asyncio
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from gpujob import dra
from gpujob.api.facts.claims import TEMPLATE
from gpujob.api.facts.gpus import is_claimed_gpu, is_gpu
from gpujob.api.job import Job
from gpujob.api.model import Object
from gpujob.api.types.resource import GpuJob
from gpujob.capacity.matching import could_admit, untolerated
from gpujob.capacity.nodes import Node
from gpujob.kube import PODS, Client, Forbidden, KubeError, Resource
from gpujob.kube.resources import NAMESPACES
from gpujob.sdk.insight import reads
from gpujob.sdk.insight.doctor.checks import Check, Health, passing
from gpujob.sdk.insight.doctor.fabric import check_fabric, fabric_of, multus_networks
from gpujob.sdk.insight.findings import Step
from gpujob.sdk.insight.formatting import count, some
from gpujob.sdk.jobs.queues import QUEUE_KINDS, first_served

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
    runtimes, networks, level, queues = await asyncio.gather(
        reads.if_allowed(client.list(_RUNTIMES)),
        multus_networks(client, namespace),
        security_level(client, namespace),
        asyncio.gather(*(_queues(client, namespace, system) for system in QUEUE_KINDS)),
    )
    added = {name for job in jobs for name in Job(job).added_gpus}
    found = [
        await _claims(client, namespace, nodes or ()),
        check_fabric(nodes or (), networks, level, added),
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
        if node.gpus(added_gpus)
    )
    if not any(pools):
        return None
    untainted = pools.pop((), 0)
    parts = [f"{count(n, 'node')} with {' and '.join(taints)}" for taints, n in pools.most_common()]
    fewest = min(pools, key=lambda taints: (len(taints), -pools[taints]))
    settings = {"toleration": list(fewest)}
    # A job that asks for the fabric can use only the nodes that have it.
    with_fabric = [node for node in nodes if node.gpus(added_gpus) and fabric_of(node)]
    is_needed = not untainted or (with_fabric and not any(could_admit({}, n) for n in with_fabric))
    return Check(
        "Tolerations",
        "ok" if untainted else "warning",
        f"{'Some' if untainted else 'All'} GPU nodes are tainted: {some(parts)}.",
        passing(f"To run on {count(pools[fewest], 'such node')}", settings),
        settings if is_needed else None,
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
        settings = {"run-as-user": 1000}
        step = passing("For a user other than root that the image works with", settings)
        return Check("Security", "warning", summary, step, settings)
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
    settings = {"queue": names[0]}
    summary = f"{system} has {count(len(names), 'queue')}: {some(names)}."
    step = passing("To run in one", settings)
    return Check("Queue", "ok", summary, step, settings if len(names) == 1 else None)


def check_claims(nodes: Sequence[Node], templates: Mapping[str, int]) -> Check | None:
    """Advise on `--gpu-claim`. `templates` has the number of GPUs in each, or 0 if it varies."""
    offered = {name for node in nodes for name, n in node.allocatable.items() if n and is_gpu(name)}
    if not any(map(is_claimed_gpu, offered)):
        return None
    only = all(map(is_claimed_gpu, offered))
    health: Health = "warning" if only else "ok"
    summary = f"{'All' if only else 'Some'} GPUs are handed out by claims, and not by --gpus."
    if not templates:
        step = Step("Create a ResourceClaimTemplate that asks for some, and pass --gpu-claim NAME")
        return Check("Claims", health, summary, step)
    names = sorted(templates, key=lambda name: (-templates[name], name))
    sizes = [f"{name} ({templates[name] or 'varies'})" for name in names]
    settings = {"gpu-claim": [names[0]]}
    return Check(
        "Claims",
        health,
        f"{summary} Templates, with their GPUs: {some(sizes, 6)}.",
        passing("For such GPUs", settings),
        settings if only and len(names) == 1 else None,
    )


async def _claims(client: Client, namespace: str, nodes: Sequence[Node]) -> Check | None:
    if not check_claims(nodes, {}):
        return None
    listing = await reads.if_allowed(client.list(dra.TEMPLATES, namespace=namespace))
    devices, gpus = await dra.read_devices(client), Counter[str]()
    for template in listing.items if listing else ():
        for entry in devices.claimed_by(TEMPLATE, template) if devices else ():
            if is_gpu(entry.resource):
                gpus[entry.name] += entry.count
    return check_claims(nodes, gpus)


async def _queues(client: Client, namespace: str, system: str) -> Check | None:
    if not (resource := await first_served(client, QUEUE_KINDS[system])):
        return None
    listing = await reads.if_allowed(client.list(resource, namespace=namespace))
    return check_queues(system, listing.items if listing else None)


async def security_level(client: Client, namespace: str) -> str:
    found = await reads.if_allowed(client.get(NAMESPACES, namespace))
    if found and (level := found["metadata"].get("labels", {}).get(_ENFORCE)):
        return str(level)
    try:  # The cluster's default level shows nowhere but in a refusal.
        await client.create(PODS, _PLAIN_POD, namespace=namespace, dry_run=True)
    except KubeError as refusal:
        if isinstance(refusal, Forbidden) and (violation := _VIOLATION.search(str(refusal))):
            return violation[1]
    return ""
