"""Makes, lists and deletes a namespace's claims, with no YAML."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime

from gpujob.api.facts.outputs import claim_of
from gpujob.api.job import Job
from gpujob.api.model import DNS_SUBDOMAIN, PATTERN_NAMES, Object
from gpujob.api.names import JOB_LABEL
from gpujob.api.pods.requests import mounted_claims
from gpujob.api.types.resource import GpuJob
from gpujob.api.units import parse_quantity
from gpujob.kube import PODS, AlreadyExists, Client, Conflict, KubeError, NotFound, Resource
from gpujob.kube.resources import VOLUME_CLAIMS
from gpujob.sdk.errors import ActionRefused, JobError
from gpujob.sdk.insight.findings import Result
from gpujob.sdk.insight.formatting import count, some
from gpujob.sdk.insight.reads import each, if_allowed
from gpujob.sdk.jobs import outcome
from gpujob.sdk.jobs.reading import GPUJOBS, decode_job
from gpujob.sdk.outputs.place import is_local_cluster
from gpujob.sdk.outputs.reader import READER_LABEL
from gpujob.sdk.outputs.runs import list_runs
from gpujob.sdk.warn import warn

_CLASSES = Resource("storage.k8s.io/v1", "StorageClass", "storageclasses", namespaced=False)
_IS_DEFAULT = "storageclass.kubernetes.io/is-default-class"
_SMALLEST = 1 << 20

# A storage class does not say whether nodes can share its volumes, so this goes by its provisioner.
_FILE_SYSTEMS = re.compile(
    r"nfs|efs\.csi|fsx|filestore|file\.csi\.azure|azure-file|cephfs|lustre|parallelstore|weka"
    r"|vastdata|juicefs|glusterfs|beegfs|spectrumscale|quobyte|manila|nasplugin|longhorn"
)
_DISKS = re.compile(
    r"\bebs\b|pd\.csi|gce-pd|disk|\brbd\b|cinder|local-path|hostpath|topolvm|\bdobs\b|hetzner"
)
_VERDICTS = {True: "nodes can share it", False: "one node at a time", None: "sharing unknown"}

_ByClaim = dict[str, set[str]]


class Volume(Result, frozen=True):
    """A PersistentVolumeClaim."""

    name: str
    size: str
    phase: str
    """Pending, Bound, Lost or Terminating."""
    shared: bool
    """Whether pods on several nodes can write to it."""
    storage_class: str
    created: datetime
    used_by: tuple[str, ...] = ()
    """The unfinished jobs that name it, and any other pods that have it mounted."""


async def create(
    client: Client, namespace: str, name: str, size: str, storage_class: str | None, shared: bool
) -> Volume:
    if not re.fullmatch(DNS_SUBDOMAIN, name):
        raise JobError(f"a claim's name has {PATTERN_NAMES[DNS_SUBDOMAIN]}, unlike {name!r}")
    spec = {
        "accessModes": ["ReadWriteMany" if shared else "ReadWriteOnce"],
        "resources": {"requests": {"storage": _checked_size(size)}},
        "storageClassName": await _storage_class(client, storage_class, shared),
    }
    try:
        body = {"metadata": {"name": name}, "spec": spec}
        return _volume(await client.create(VOLUME_CLAIMS, body, namespace=namespace))
    except AlreadyExists:
        raise JobError(f"the claim {name} already exists in the namespace {namespace}") from None
    except NotFound:
        raise JobError(f"there is no namespace {namespace}") from None


async def list_all(client: Client, namespace: str) -> list[Volume]:
    claims = (await client.list(VOLUME_CLAIMS, namespace=namespace)).items
    users, _ = await _users(client, namespace)
    return [_volume(claim, users[claim["metadata"]["name"]]) for claim in claims]


async def delete(client: Client, namespace: str, name: str, force: bool) -> None:
    missing = JobError(f"there is no claim {name} in the namespace {namespace}")
    try:
        claim = await client.get(VOLUME_CLAIMS, name, namespace=namespace)
    except NotFound:
        raise missing from None
    users, holders = await _users(client, namespace)
    if not force and (why := await _why_keep(client, namespace, claim, users[name])):
        raise ActionRefused(f"the claim {name} {why}; to delete it all the same, add --force")
    try:
        await client.delete(VOLUME_CLAIMS, name, namespace=namespace, uid=claim["metadata"]["uid"])
    except (NotFound, Conflict):
        raise missing from None
    if whose := some(sorted(holders[name])):
        warn(f"Kubernetes keeps the claim {name} until the pods of {whose} are deleted")


def choose_class(classes: list[Object], wanted: str | None, shared: bool) -> str:
    """The storage class that was named or that clearly fits. If none, the error lists them all."""
    sharing = {found["metadata"]["name"]: _can_share(found) for found in classes}
    if wanted is None:
        fitting = [found for found in classes if _can_share(found) or not shared]
        if len(best := [*filter(_is_default, fitting)] or fitting) == 1:
            return str(best[0]["metadata"]["name"])
        none = "no storage class is known to let nodes share a claim"
        problem = "several storage classes would do" if fitting else none
    elif wanted not in sharing:
        problem = f"there is no storage class {wanted}"
    elif shared and sharing[wanted] is False:
        problem = f"a volume of the class {wanted} attaches to one node at a time"
    else:
        return wanted
    raise JobError("\n".join([f"{problem}. The cluster has:", *_advice(classes, shared)]))


def _checked_size(size: str) -> str:
    with suppress(ValueError):
        if parse_quantity(size) >= _SMALLEST:
            return size.strip()
    raise JobError(f"{size!r} is not a size such as 100Gi or 2Ti")


async def _storage_class(client: Client, wanted: str | None, shared: bool) -> str | None:
    """The new claim's class. None leaves the choice to the cluster."""
    if await is_local_cluster(client):
        return wanted
    listing = await if_allowed(client.list(_CLASSES))
    if listing and listing.items:
        return choose_class(listing.items, wanted, shared)
    why = "the cluster has no storage class" if listing else "you may not list storage classes"
    warn(f"{why}, so the claim may stay Pending; see `gpujob volume list`")
    return wanted


def _can_share(storage_class: Object) -> bool | None:
    """Whether nodes can share the class's volumes, or None if its provisioner is not known."""
    if _FILE_SYSTEMS.search(storage_class["provisioner"]):
        return True
    return False if _DISKS.search(storage_class["provisioner"]) else None


def _is_default(storage_class: Object) -> bool:
    return bool(storage_class["metadata"].get("annotations", {}).get(_IS_DEFAULT) == "true")


def _advice(classes: Iterable[Object], shared: bool) -> Iterator[str]:
    for found in classes:
        facts = found["provisioner"] + ", the default" * _is_default(found)
        yield f"  {found['metadata']['name']} ({facts}): {_VERDICTS[_can_share(found)]}"
    yield "Name one with --storage-class." + shared * (
        " For jobs on one node, --no-shared takes any. Jobs on several nodes need a shared file "
        "system, such as NFS, EFS, Filestore, Azure Files or CephFS."
    )


async def _why_keep(client: Client, namespace: str, claim: Object, users: set[str]) -> str:
    """Why the claim should not be deleted, or nothing."""
    if users:
        return f"is in use by {some(sorted(users))}"
    if not claim["spec"].get("volumeName") or claim["metadata"].get("deletionTimestamp"):
        return ""  # It has never had a volume, or is past saving. No pod could read it.
    try:
        runs = await list_runs(client, namespace, claim["metadata"]["name"])
    except (JobError, KubeError) as error:
        return f"may hold outputs, which could not be checked ({error})"
    jobs = some(dict.fromkeys(run.job for run in runs))
    return f"holds the outputs of {count(len(runs), 'run')}, of {jobs}" if runs else ""


async def _users(client: Client, namespace: str) -> tuple[_ByClaim, _ByClaim]:
    """Who uses each claim or is going to, and whose pods have it, even if they have ended."""
    users: _ByClaim = defaultdict(set)
    holders: _ByClaim = defaultdict(set)
    with suppress(NotFound):  # A claim can be made before gpujob is installed.
        async for job in each(client, GPUJOBS, decode_job, namespace):
            for claim in () if outcome.is_finished(job) else _claims_of(job):
                users[claim].add(job.name)
    async for page in client.pages(PODS, namespace=namespace, label_selector=f"!{READER_LABEL}"):
        for pod in page.items:
            who = pod["metadata"].get("labels", {}).get(JOB_LABEL) or pod["metadata"]["name"]
            for claim in mounted_claims(pod["spec"]):
                holders[claim].add(who)
                if pod["status"].get("phase") not in ("Succeeded", "Failed"):
                    users[claim].add(who)
    return users, holders


def _claims_of(job: GpuJob) -> Iterator[str]:
    resumed = job.spec.outputs.resume_from if job.spec.outputs else None
    named = (volume.volume_claim_name for volume in job.spec.volumes)
    yield from filter(None, [claim_of(job), resumed.claim if resumed else None, *named])
    for task in Job(job).tasks.values():
        yield from mounted_claims(task.template.get("spec") or {})


def _volume(claim: Object, used_by: Iterable[str] = ()) -> Volume:
    metadata, spec, status = claim["metadata"], claim["spec"], claim.get("status", {})
    return Volume(
        name=metadata["name"],
        size=(status.get("capacity") or spec["resources"]["requests"])["storage"],
        phase="Terminating" if metadata.get("deletionTimestamp") else status.get("phase", ""),
        shared="ReadWriteMany" in spec["accessModes"],
        storage_class=spec.get("storageClassName") or "",
        created=datetime.fromisoformat(metadata["creationTimestamp"]),
        used_by=tuple(sorted(used_by)),
    )
