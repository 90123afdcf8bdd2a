"""Makes, updates and removes the objects that go with a job's pods.

They are checked when the spec changes, before each attempt, and when their sentinel is touched.
"""

import asyncio
from contextlib import suppress

from gpujob.api.draft import SideObject
from gpujob.api.facts.outputs import claim_of
from gpujob.api.job import Job
from gpujob.api.model import Object, fingerprint
from gpujob.api.names import FIELD_MANAGER, REVISION_ANNOTATION
from gpujob.api.reasons.waiting import Waiting, WaitReason
from gpujob.controller import sentinels
from gpujob.controller.obstacles import Blocked, blocked_by, require_ownership, still_there
from gpujob.controller.writes import together
from gpujob.kube import SECRETS, AlreadyExists, Client, KubeError, NotFound, Resource
from gpujob.kube.resources import VOLUME_CLAIMS
from gpujob.kube.wire import ObjectMetadata


def needs_none(job: Job) -> bool:
    spec = job.spec
    has_files = spec.volumes or spec.code or spec.outputs or spec.idle_timeout
    return not (spec.plugins or has_files or job.variable_secrets)


async def provision(client: Client, job: Job, objects: list[SideObject]) -> None:
    """Check that the job's claims and uploads exist, and make its side objects."""
    for name in *(volume.volume_claim_name for volume in job.spec.volumes), claim_of(job.stored):
        if name:
            await _require(client, job, VOLUME_CLAIMS, name, WaitReason.CLAIM_MISSING)
    # Uploads are stored after the job, and pods that waited for them would hold their GPUs.
    # A snapshot's parts are stored in order, so the last one stands for all.
    last_part = job.spec.code.part_secrets[-1:] if job.spec.code else []
    for name in (*job.variable_secrets, *last_part):
        await _require(client, job, SECRETS, name, WaitReason.UPLOAD_MISSING)
    await ensure(client, job, objects)


async def ensure(client: Client, job: Job, objects: list[SideObject]) -> None:
    """Create or update side objects, and the sentinel that notices their deletion."""
    stored = await together(_ensure(client, job, side) for side in objects)
    if guarded := [o for o, side in zip(stored, objects, strict=True) if not side.outlives_run]:
        with suppress(KubeError):  # The job can run without one, and it is tried again.
            await sentinels.post(client, job, guarded)


async def release(client: Client, job: Job, objects: list[SideObject]) -> None:
    """Delete the side objects that end with the run."""
    await together(_remove(client, job, side.manifest) for side in objects if not side.outlives_run)


async def _require(client: Client, job: Job, kind: Resource, name: str, absent: WaitReason) -> None:
    try:
        await client.get(kind, name, namespace=job.namespace, into=ObjectMetadata)
    except NotFound:
        raise Blocked("passing", Waiting(absent, kind.kind, name)) from None
    except KubeError as error:
        waiting = Waiting(WaitReason.CANNOT_READ, kind.kind, name, detail=str(error))
        raise Blocked("passing", waiting) from error


async def _ensure(client: Client, job: Job, side: SideObject) -> Object:
    manifest = _stamped(side.manifest)
    name = manifest["metadata"]["name"]
    try:
        resource = await client.resource_for(manifest["apiVersion"], manifest["kind"])
        existing = None
        if job.stored.status and job.stored.status.provisioned_generation:
            with suppress(NotFound):
                existing = await _read(client, resource, job, manifest)
        if existing is None:
            with suppress(AlreadyExists):
                return await _create(client, resource, manifest, side)
            existing = await _read(client, resource, job, manifest)

        require_ownership(job, existing)
        if "deletionTimestamp" in existing["metadata"]:
            raise still_there(manifest["kind"], name)
        # A claim's spec cannot change, and Kubernetes fills parts of it in.
        if _revision(existing) != _revision(manifest) and resource != VOLUME_CLAIMS:
            manifest["metadata"]["uid"] = existing["metadata"]["uid"]
            await client.apply(resource, manifest, field_manager=FIELD_MANAGER, force=True)
        return existing
    except KubeError as error:
        raise blocked_by(error, manifest["kind"], name) from error


async def _read(client: Client, resource: Resource, job: Job, manifest: Object) -> Object:
    """The manifest, with its stored metadata. The bootstrap's data has hundreds of kilobytes."""
    name = manifest["metadata"]["name"]
    found = await client.get(resource, name, namespace=job.namespace, into=ObjectMetadata)
    return manifest | {"metadata": found.metadata}


async def _create(client: Client, resource: Resource, manifest: Object, side: SideObject) -> Object:
    if side.generate:
        generated = await asyncio.to_thread(side.generate)  # A key takes a tenth of a second.
        manifest = manifest | {"data": manifest.get("data", {}) | generated}
    made = await client.create(resource, manifest, field_manager=FIELD_MANAGER, into=ObjectMetadata)
    return manifest | {"metadata": made.metadata}


async def _remove(client: Client, job: Job, manifest: Object) -> None:
    name = manifest["metadata"]["name"]
    with suppress(NotFound, Blocked):  # Gone already, or never ours.
        resource = await client.resource_for(manifest["apiVersion"], manifest["kind"])
        existing = await _read(client, resource, job, manifest)
        require_ownership(job, existing)
        await client.delete(
            resource, name, namespace=job.namespace, uid=existing["metadata"]["uid"]
        )


def _stamped(manifest: Object) -> Object:
    """A copy that carries its own hash, because the server's defaults defeat a comparison."""
    metadata = manifest["metadata"]
    annotations = metadata.get("annotations", {}) | {REVISION_ANNOTATION: fingerprint(manifest)}
    return manifest | {"metadata": metadata | {"annotations": annotations}}


def _revision(manifest: Object) -> object:
    return manifest["metadata"].get("annotations", {}).get(REVISION_ANNOTATION)
