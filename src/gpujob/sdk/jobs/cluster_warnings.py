"""Warnings at submission that only the cluster can give, and validation therefore cannot.

They are about a job's GPUs and network, the variables in its `envFrom`, and its `notify`.
"""

import asyncio
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import aclosing, suppress
from dataclasses import replace

from gpujob import dra
from gpujob.api.facts.claims import CLAIM
from gpujob.api.facts.fabric import GKE_INTERFACES, MULTUS_NETWORKS, is_fabric
from gpujob.api.facts.gpus import is_gpu
from gpujob.api.facts.phases import current_phase
from gpujob.api.job import Job
from gpujob.api.model import Object, fingerprint
from gpujob.api.pods.requests import pod_requests
from gpujob.api.types.resource import GpuJob
from gpujob.api.types.status import CAN_NOTIFY, Condition
from gpujob.capacity import Demand, Node
from gpujob.capacity.room import Room
from gpujob.gang.admission.kueue import ADMISSION as KUEUE
from gpujob.kube import CONFIG_MAPS, SECRETS, Client, KubeError
from gpujob.manifests import JobManifests
from gpujob.sdk.errors import JobNotFound
from gpujob.sdk.insight import reads
from gpujob.sdk.insight.doctor.fabric import check_fabric, fabric_of, multus_networks
from gpujob.sdk.insight.doctor.needs import security_level
from gpujob.sdk.jobs import reading
from gpujob.sdk.warn import warn

_SOURCES = {"configMapRef": CONFIG_MAPS, "secretRef": SECRETS}
_ANSWER_SECONDS = 3


async def warn_of_devices(client: Client, jobs: Iterable[GpuJob]) -> None:
    """Warn of device claims that cannot work, and of a fast network that goes unused.

    Jobs that ask for the same devices, as a sweep's do, are looked at once.
    """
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


async def warn_of_hidden_variables(client: Client, jobs: Iterable[GpuJob]) -> None:
    """Warn of variables from `envFrom` that gpujob's own would hide.

    Kubernetes lets `env` win, and gpujob sets its variables there. Each source is read once, and
    one that is missing or may not be read is passed over.
    """
    keys: dict[tuple[str, str, str], list[str]] = {}
    said: set[str] = set()
    for job in jobs:
        for source, ours in _sources(job):
            for field, resource in _SOURCES.items():
                if not (name := source.get(field, {}).get("name")):
                    continue
                if (place := (job.namespace, field, name)) not in keys:
                    keys[place] = []
                    with suppress(KubeError):
                        found = await client.get(resource, name, namespace=job.namespace)
                        keys[place] += found.get("data") or ()
                hidden = sorted(ours & {source.get("prefix", "") + key for key in keys[place]})
                text = (
                    f"{', '.join(hidden)} in {resource.kind} {name} has no effect, since envFrom "
                    "cannot replace one of gpujob's variables; name it in env, with valueFrom"
                )
                if hidden and text not in said:
                    said.add(text)
                    warn(text)


def _sources(job: GpuJob) -> Iterator[tuple[Object, set[str]]]:
    """Each entry of `envFrom`, with the names that gpujob adds to that container's `env`."""
    for task in Job(job).tasks.values():
        written = {c["name"]: c for c in task.template["spec"]["containers"] if c.get("envFrom")}
        pod = JobManifests(job).draft(task.name, 0) if written and task.replicas else None
        for container in pod.containers if pod else ():
            if own := written.get(container["name"]):
                ours = _names(container) - _names(own)
                yield from ((source, ours) for source in own["envFrom"])


def _names(container: Object) -> set[str]:
    return {entry["name"] for entry in container.get("env", ())}


async def warn_of_unknown_destinations(client: Client, jobs: Iterable[GpuJob]) -> None:
    """Warn of a `notify` that names no destination, which only the controller can know.

    It waits briefly for the first status of one job for each destination.
    """
    for job in {job.spec.notify: job for job in jobs if job.spec.notify}.values():
        with suppress(TimeoutError, KubeError, JobNotFound):
            for condition in await asyncio.wait_for(_conditions(client, job), _ANSWER_SECONDS):
                if condition.type == CAN_NOTIFY:
                    warn(condition.message)


async def _conditions(client: Client, job: GpuJob) -> tuple[Condition, ...]:
    async with aclosing(reading.versions(client, job)) as versions:
        async for version in versions:
            if version.status and current_phase(version):
                return version.status.conditions
    return ()
