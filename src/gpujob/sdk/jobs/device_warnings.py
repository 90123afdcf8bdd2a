"""Warns at submission of what only the cluster can tell about a job's GPUs and network."""

from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from gpujob import dra
from gpujob.api.facts.claims import CLAIM
from gpujob.api.facts.fabric import GKE_INTERFACES, MULTUS_NETWORKS, is_fabric
from gpujob.api.facts.gpus import is_gpu
from gpujob.api.job import Job
from gpujob.api.model import fingerprint
from gpujob.api.pods.requests import pod_requests
from gpujob.api.types.resource import GpuJob
from gpujob.capacity import Demand, Node
from gpujob.capacity.room import Room
from gpujob.gang.admission.kueue import ADMISSION as KUEUE
from gpujob.kube import Client, KubeError
from gpujob.manifests import JobManifests
from gpujob.sdk.insight import reads
from gpujob.sdk.insight.doctor.fabric import check_fabric, fabric_of, multus_networks
from gpujob.sdk.insight.doctor.needs import security_level
from gpujob.sdk.warn import warn


async def warn_of_devices(client: Client, jobs: Iterable[GpuJob]) -> None:
    """Jobs that ask for the same devices, as a sweep's do, are looked at once."""
    for job in {_devices_key(job): job for job in map(Job, jobs)}.values():
        with suppress(KubeError):  # The job is stored by now, and must not seem to have failed.
            async for text in _warnings(client, job):
                warn(text)


def _devices_key(job: Job) -> str:
    pods = [(task.replicas, pod_requests(task.template["spec"])) for task in job.tasks.values()]
    return fingerprint([job.namespace, job.claims, pods, job.spec.node_selector])


async def _warnings(client: Client, job: Job) -> AsyncIterator[object]:
    if job.distinct_claims:
        devices, missing = await dra.read_claims(client, job)
        unread, job = job, replace(job, claimed=devices)
        for claim in missing:
            yield f"{claim.kind} {claim.name} does not exist, and the job will wait for it"
        for text in claim_warnings(job):
            yield text
        said = JobManifests(unread).warnings
        for warning in JobManifests(job).warnings:
            if warning not in said:
                yield warning
    if task := task_without_fabric(job):
        nodes = _with_fabric(job, task, await reads.nodes(client) or ())
        check = nodes and check_fabric(
            nodes,
            await multus_networks(client, job.namespace),
            await security_level(client, job.namespace),
            job.added_gpus,
            job.gpus_per_pod[task],
        )
        if check and check.step:
            opening = "its pods ask for no RDMA device, so between nodes NCCL will use slow TCP"
            yield f"{opening}. {check.summary} {check.step.advice}"


def claim_warnings(job: Job) -> Iterable[str]:
    for claim in job.distinct_claims if KUEUE.applies(job) else ():
        if claim.kind == CLAIM:
            yield (
                f"Kueue does not admit pods that name a ResourceClaim, as these do {claim.name}, "
                "so the job may never start; use a ResourceClaimTemplate"
            )
    for entry in job.claimed_devices:
        if not entry.request:
            yield f"{entry.kind} {entry.name} asks for no device here, so it brings no GPU"
        elif not entry.count and is_gpu(entry.resource, job.added_gpus):
            yield (
                f"the number of GPUs in {entry.kind} {entry.name} depends on the node, so they "
                "count towards no GPU-hours; give its request a count"
            )


def task_without_fabric(job: Job) -> str | None:
    """A task with GPUs, if the job has several such pods and none shows a way to the fabric."""
    tasks = [task for task in job.tasks.values() if task.replicas and job.gpus_per_pod[task.name]]
    if not job.is_gang or sum(task.replicas for task in tasks) < 2:
        return None
    if any(e.request and not is_gpu(e.resource, job.added_gpus) for e in job.claimed_devices):
        return None  # Network adapters can be claimed too.
    for task in tasks:
        pod, metadata = task.template["spec"], task.template.get("metadata") or {}
        if (
            any(map(is_fabric, pod_requests(pod)))
            or {GKE_INTERFACES, MULTUS_NETWORKS} & {*(metadata.get("annotations") or ())}
            or any((c.get("securityContext") or {}).get("privileged") for c in pod["containers"])
        ):
            return None
    return tasks[0].name


def _with_fabric(job: Job, task: str, nodes: Sequence[Node]) -> list[Node]:
    """The nodes that could take the task's pods, and have a fabric."""
    usable = Room(nodes).usable(Demand.all_of(job, {task: 1}).shapes[task])
    return [node for node in usable if fabric_of(node)]
