"""What an edit would cost a running job, said before it is stored."""

import msgspec

from gpujob.api.facts.phases import NO_STATUS
from gpujob.api.job import Job
from gpujob.api.model import InvalidJob
from gpujob.api.quorum import Quorum
from gpujob.api.types.resource import GpuJob
from gpujob.api.validation.document import parse_job
from gpujob.capacity import Busy, Demand, Never, Quota, fit, fit_quota
from gpujob.capacity.nodes import in_use
from gpujob.kube import Client
from gpujob.kube.resources import QUOTAS
from gpujob.manifests import JobManifests
from gpujob.sdk.errors import ActionRefused
from gpujob.sdk.insight import reads
from gpujob.sdk.insight.formatting import count, plural
from gpujob.sdk.warn import warn


async def check_edit(client: Client, old: GpuJob, new: GpuJob, *, force: bool) -> None:
    """Warn of a restart. Unless forced, refuse a size with which the job could not go on."""
    status = old.status or NO_STATUS
    running = sum(task.running for task in status.tasks)
    if not (running and status.phase.is_active and _is_valid(new)):
        return
    before, after = JobManifests(old).job, JobManifests(new).job
    restarts = before.pod_revision != after.pod_revision
    grows = after.replicas > before.replicas or after.gpus > before.gpus
    if grows and not force and (lack := await _lack(client, before, after, restarts=restarts)):
        size = count(after.replicas, "pod") + (
            f" with {count(after.gpus, 'GPU')}" * bool(after.gpus)
        )
        raise ActionRefused(
            f"{old.name} is left running as it is, because {size} would not fit: {lack}. "
            "To change it anyway, use --force (in Python, force=True)."
        )
    if restarts:
        warn(
            f"this ends attempt {status.attempt} of {old.name}, and restarts its "
            f"{count(running, 'running pod')}; work since its last checkpoint is lost"
        )


def _is_valid(job: GpuJob) -> bool:
    """Whether the edited job passes validation. If not, the API server will say why."""
    try:
        parse_job(msgspec.json.decode(msgspec.json.encode(job)))
    except InvalidJob:
        return False
    return True


async def _lack(client: Client, before: Job, after: Job, *, restarts: bool) -> str:
    """What the new size lacks, in words. Empty if there is room, or the user cannot tell."""
    demand = _gang(after)
    listing = await reads.if_allowed(client.list(QUOTAS, namespace=after.namespace))
    for quota in listing.items if listing else ():
        is_scoped = quota["spec"].get("scopes") or quota["spec"].get("scopeSelector")
        limits = None if is_scoped else Quota.read(quota, after)
        if limits and isinstance(over := fit_quota(demand, limits), Never):
            return f"the quota {quota['metadata']['name']} allows too little {over.resource}"
    nodes, placed_pods, *_ = await reads.cluster_use(client, after.namespace)
    if isinstance(fit(_gang(before), nodes), Never):
        return ""  # It runs, so there is more to this cluster than its nodes show.
    if isinstance(verdict := fit(demand, nodes), Never):
        return f"the cluster lacks the {plural(verdict.resource)}, even when empty"
    if restarts:  # Otherwise its pods carry on while the others wait.
        others = (p for p in placed_pods or () if p.owner_uid != after.uid)
        if isinstance(verdict := fit(demand, nodes, in_use(others)), Busy):
            return f"it would stop, and then wait for {plural(verdict.resource)} to come free"
    return ""


def _gang(job: Job) -> Demand:
    return Demand.of(job, Quorum.of(job))
