"""What a job names on its real cluster, made up so that the same job runs on this one."""

import contextlib
from collections.abc import Sequence

from gpujob.api.job import Job
from gpujob.api.types.resource import GpuJob
from gpujob.kube import NODES, AlreadyExists, Client, Resource
from gpujob.local.messages import StandIns

_ACCOUNTS = Resource("v1", "ServiceAccount", "serviceaccounts")
_RUNTIMES = Resource("node.k8s.io/v1", "RuntimeClass", "runtimeclasses", namespaced=False)
_PRIORITIES = Resource("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses", namespaced=False)
_BUILT_IN_PRIORITIES = "system-"


def stand_ins_for(jobs: Sequence[GpuJob]) -> StandIns:
    pods = [task.template["spec"] for job in jobs for task in Job(job).tasks.values()]

    def named(field: str) -> set[str]:
        return {pod[field] for pod in pods if pod.get(field)}

    priorities = named("priorityClassName") | {job.spec.priority_class_name or "" for job in jobs}
    return StandIns(
        service_accounts=named("serviceAccountName"),
        runtime_classes=named("runtimeClassName"),
        priority_classes={p for p in priorities if p and not p.startswith(_BUILT_IN_PRIORITIES)},
        node_labels={k: v for pod in pods for k, v in (pod.get("nodeSelector") or {}).items()},
    )


async def create(client: Client, stand_ins: StandIns, namespaces: Sequence[str]) -> None:
    """Once the nodes exist. A label that is true of a node, such as its hostname, stays."""
    for namespace in namespaces:
        for name in stand_ins.service_accounts:
            with contextlib.suppress(AlreadyExists):
                await client.create(_ACCOUNTS, {"metadata": {"name": name}}, namespace=namespace)
    for name in stand_ins.runtime_classes:
        await client.create(_RUNTIMES, {"metadata": {"name": name}, "handler": "process"})
    for name in stand_ins.priority_classes:
        await client.create(_PRIORITIES, {"metadata": {"name": name}, "value": 0})
    for node in (await client.list(NODES)).items if stand_ins.node_labels else ():
        labels = stand_ins.node_labels | node["metadata"]["labels"]
        await client.patch(NODES, node["metadata"]["name"], {"metadata": {"labels": labels}})
