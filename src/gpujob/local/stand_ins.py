"""What a job names on its real cluster, made up so that the same job runs on this one."""

import contextlib
from collections.abc import Sequence

from gpujob import dra
from gpujob.api.facts.claims import TEMPLATE
from gpujob.api.facts.gpus import is_gpu
from gpujob.api.facts.outputs import DEFAULT_CLAIM, claim_of
from gpujob.api.job import Job
from gpujob.api.model import Object
from gpujob.api.pods.requests import mounted_claims, pod_requests
from gpujob.api.types.resource import GpuJob
from gpujob.kube import NODES, AlreadyExists, Client, Resource
from gpujob.local.initial_objects import SERVICE_ACCOUNTS, create_claim
from gpujob.local.messages import StandIns

_RUNTIMES = Resource("node.k8s.io/v1", "RuntimeClass", "runtimeclasses", namespaced=False)
_PRIORITIES = Resource("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses", namespaced=False)
_BUILT_IN_PRIORITIES = "system-"


def stand_ins_for(jobs: Sequence[GpuJob], namespace: str) -> StandIns:
    """Collect what the jobs name. `namespace` is that of the jobs that name none."""
    views = [Job(job) for job in jobs]
    pods = [task.template["spec"] for job in views for task in job.tasks.values()]
    gpus = {name for job in views for name in job.added_gpus}

    def named(field: str) -> set[str]:
        return {pod[field] for pod in pods if pod.get(field)}

    return StandIns(
        claims={(job.namespace or namespace, name) for job in jobs for name in _claims(job)},
        service_accounts=named("serviceAccountName"),
        runtime_classes=named("runtimeClassName"),
        priority_classes={p for p in _priorities(jobs) if not p.startswith(_BUILT_IN_PRIORITIES)},
        device_claims={
            (job.namespace or namespace, claim.kind, claim.name)
            for job in views
            for claim in job.distinct_claims
        },
        node_resources={
            name
            for pod in pods
            for name in pod_requests(pod)
            if "/" in name and not is_gpu(name, gpus)
        },
        node_labels={k: v for pod in pods for k, v in (pod.get("nodeSelector") or {}).items()},
    )


def need_built_ins(jobs: Sequence[GpuJob]) -> bool:
    """Say whether a first pod needs a built-in priority class, or the controller manager."""
    has_claims = any(job.spec.volumes or _claims(job) or Job(job).distinct_claims for job in jobs)
    return has_claims or any(name.startswith(_BUILT_IN_PRIORITIES) for name in _priorities(jobs))


def _priorities(jobs: Sequence[GpuJob]) -> set[str]:
    pods = (task.template["spec"] for job in jobs for task in Job(job).tasks.values())
    names = [pod.get("priorityClassName") for pod in pods]
    return {name for name in (*names, *(job.spec.priority_class_name for job in jobs)) if name}


def _claims(job: GpuJob) -> set[str]:
    """Name the existing claims that a job mounts, through `volumes` or in its pod templates."""
    names = {claim_of(job), *(volume.volume_claim_name for volume in job.spec.volumes)}
    if job.spec.code and not job.spec.outputs:
        names.add(DEFAULT_CLAIM)
    for task in Job(job).tasks.values():
        names.update(mounted_claims(task.template["spec"]))
    return {name for name in names if name}


async def create(client: Client, stand_ins: StandIns, namespaces: Sequence[str]) -> None:
    """Create the stand-ins, once the nodes exist. A node keeps its own labels, such as its name."""
    for namespace, name in stand_ins.claims:
        await create_claim(client, namespace, name)
    for namespace in namespaces:
        for name in stand_ins.service_accounts:
            with contextlib.suppress(AlreadyExists):
                await client.create(
                    SERVICE_ACCOUNTS, {"metadata": {"name": name}}, namespace=namespace
                )
    for name in stand_ins.runtime_classes:
        await client.create(_RUNTIMES, {"metadata": {"name": name}, "handler": "process"})
    for name in stand_ins.priority_classes:
        await client.create(_PRIORITIES, {"metadata": {"name": name}, "value": 0})
    for namespace, kind, name in stand_ins.device_claims:
        resource = dra.TEMPLATES if kind == TEMPLATE else dra.CLAIMS
        spec: Object = {"spec": {}} if kind == TEMPLATE else {}  # It asks for no device.
        await client.create(
            resource, {"metadata": {"name": name}, "spec": spec}, namespace=namespace
        )
    plenty = dict.fromkeys(stand_ins.node_resources, "1M")
    for node in (await client.list(NODES)).items if plenty else ():
        status = {"status": {"capacity": plenty, "allocatable": plenty}}
        await client.patch(NODES, node["metadata"]["name"], status, subresource="status")
    for node in (await client.list(NODES)).items if stand_ins.node_labels else ():
        labels = stand_ins.node_labels | node["metadata"]["labels"]
        await client.patch(NODES, node["metadata"]["name"], {"metadata": {"labels": labels}})
