"""Reads the cluster for `doctor`, and runs its checks."""

import asyncio
from datetime import UTC, datetime
from typing import NamedTuple

from gpujob import dra
from gpujob.api.facts.phases import is_unanswered
from gpujob.api.model import Object
from gpujob.api.names import API_VERSION, GROUP, KIND, PLURAL
from gpujob.api.types.resource import GpuJob
from gpujob.capacity import read_node
from gpujob.gang import ADMISSIONS, BACKENDS, Kind
from gpujob.install.deployment import NAME as CONTROLLER
from gpujob.install.permissions import LEASE
from gpujob.kube import CRDS, NODES, Client, KubeError, Resource
from gpujob.kube.resources import DEPLOYMENTS
from gpujob.runtime.lease import LEASES
from gpujob.sdk.errors import JobError
from gpujob.sdk.insight import reads
from gpujob.sdk.insight.doctor import checks
from gpujob.sdk.insight.doctor.checks import Check, check_kueue
from gpujob.sdk.insight.doctor.needs import check_needs
from gpujob.sdk.insight.findings import Step

_REVIEWS = Resource(
    "authorization.k8s.io/v1",
    "SelfSubjectAccessReview",
    "selfsubjectaccessreviews",
    namespaced=False,
)
_MOST_SUSPECTS = 5


class _Need(NamedTuple):
    """A permission, and what its lack costs the user."""

    verbs: str
    resource: str
    what: str
    cost: str
    everywhere: bool = False
    optional: bool = False


_NEEDS = (
    _Need("create", PLURAL, "create jobs", "`run` fails"),
    _Need("get list watch", PLURAL, "read jobs", "no command can show them"),
    _Need("patch delete", PLURAL, "change jobs", "you cannot stop or scale them"),
    _Need("list watch", "pods", "list pods", "`logs` fails and `why` says less"),
    _Need("get", "pods/log", "read logs", "`logs` fails"),
    _Need("get create", "pods/exec", "run commands in pods", "`exec` and `cp` fail", optional=True),
    _Need("get create", "pods/portforward", "forward ports", "`port-forward` fails", optional=True),
    _Need("list", "nodes", "list nodes", "`why` goes by the scheduler's words", everywhere=True),
    _Need("list", "pods", "list all pods", "`top` sees one namespace's GPUs", everywhere=True),
)


async def check_cluster(client: Client, namespace: str) -> list[Check]:
    """Checks the CRD, the controller, permissions, GPUs and the gang back end. Changes nothing."""
    try:
        served = await reads.if_allowed(client.resource_for(API_VERSION, KIND)) is not None
    except KubeError as error:
        step = Step("Check the kubeconfig and its context.", "kubectl config current-context")
        return [Check("Cluster", "failed", str(error), step)]
    definition, jobs, nodes, devices = await asyncio.gather(
        reads.if_allowed(client.get(CRDS, f"{PLURAL}.{GROUP}")),
        _visible_jobs(client, namespace, served=served),
        reads.if_allowed(reads.records(client, NODES, read_node)),
        dra.read_devices(client),
    )
    if nodes and devices:
        nodes = devices.on_nodes(nodes)
    kinds = await _gang_kinds(client)
    return [
        Check("Cluster", "ok", f"{client.server} answers."),
        checks.check_crd(served=served, definition=definition),
        await _controller(client, jobs),
        await _permissions(client, namespace),
        checks.check_gpus(nodes, jobs, sees_devices=devices is not None),
        *checks.check_avoided(await reads.avoided_nodes(client, namespace), datetime.now(UTC)),
        checks.check_gangs(kinds, jobs),
        *check_kueue(kinds, jobs),
        *await check_needs(client, namespace, nodes, jobs),
    ]


async def _visible_jobs(client: Client, namespace: str, *, served: bool) -> list[GpuJob]:
    return (await reads.if_allowed(reads.jobs(client, namespace)) or []) if served else []


async def _gang_kinds(client: Client) -> list[Kind]:
    kinds = list({kind for b in BACKENDS.values() for choice in b.kinds for kind in choice})
    kinds += [kind for system in ADMISSIONS for kind in system.takes_unasked]
    found = await asyncio.gather(*(reads.if_allowed(client.resource_for(*kind)) for kind in kinds))
    return [kind for kind, resource in zip(kinds, found, strict=True) if resource]


async def _controller(client: Client, jobs: list[GpuJob]) -> Check:
    async def named(resource: Resource, name: str) -> list[Object]:
        read = client.list(resource, field_selector=f"metadata.name={name}")
        listing = await reads.if_allowed(read)
        return listing.items if listing else []

    async def stays_unanswered(job: GpuJob) -> bool:
        try:
            return is_unanswered(await reads.once_answered(client, job))
        except JobError:  # It was deleted meanwhile.
            return False

    suspects = [job for job in jobs if is_unanswered(job)]
    still = await asyncio.gather(*map(stays_unanswered, suspects[:_MOST_SUSPECTS]))
    return checks.check_controller(
        unanswered=[job.name for job in suspects] if any(still) else [],
        jobs=jobs,
        deployments=await named(DEPLOYMENTS, CONTROLLER),
        leases=await named(LEASES, LEASE),
        now=datetime.now(UTC),
    )


async def _permissions(client: Client, namespace: str) -> Check:
    async def is_met(need: _Need) -> bool:
        resource, _, subresource = need.resource.partition("/")
        attributes = {
            "group": GROUP if resource == PLURAL else "",
            "resource": resource,
            "subresource": subresource,
            "namespace": "" if need.everywhere else namespace,
        }
        for verb in need.verbs.split():
            body = {"spec": {"resourceAttributes": {**attributes, "verb": verb}}}
            if not (await client.create(_REVIEWS, body))["status"]["allowed"]:
                return False
        return True

    met = await asyncio.gather(*map(is_met, _NEEDS))
    unmet = [need for need, allowed in zip(_NEEDS, met, strict=True) if not allowed]
    return checks.check_permissions(
        namespace,
        {need.what: need.cost for need in unmet},
        essential=any(not (need.everywhere or need.optional) for need in unmet),
    )
