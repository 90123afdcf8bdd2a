"""The stored jobs that bear on a submission: predecessors, and a sweep's old members."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import cast

from gpujob.api.facts import sweeps
from gpujob.api.model import Object
from gpujob.api.names import SWEEP_LABEL
from gpujob.api.types.resource import GpuJob
from gpujob.kube import Client, Conflict, NotFound
from gpujob.kube.wire import ObjectMetadata
from gpujob.sdk.define.build import LOCAL_IMAGE
from gpujob.sdk.define.derive import INHERITED_AFTER
from gpujob.sdk.errors import ActionRefused, JobNotFound
from gpujob.sdk.jobs import outcome
from gpujob.sdk.jobs.reading import GPUJOBS, Target, as_job, list_documents, read_document
from gpujob.sdk.warn import warn


async def without_gone_predecessors(
    client: Client, namespace: str, documents: Sequence[Object]
) -> list[Object]:
    """The jobs, without the entries of `after` that they inherited and that name no job or sweep.

    An entry that the user gave is kept, since that job may be submitted later.
    """
    exists = dict.fromkeys(_by_name(documents, namespace), True)
    result = []
    for document in documents:
        metadata, spec = document["metadata"], document["spec"]
        annotations = dict(metadata.get("annotations") or {})
        if inherited := annotations.pop(INHERITED_AFTER, ""):
            gone = []
            for name in inherited.split(","):
                if (target := _beside(document, name, namespace)) not in exists:
                    exists[target] = await _exists(client, target.namespace, name)
                    if not exists[target]:
                        warn(f"not waiting for {name}, which is gone; --after {name} would wait")
                if not exists[target]:
                    gone.append(name)
            after = [entry for entry in spec.get("after", ()) if entry["job"] not in gone]
            spec = {k: v for k, v in (spec | {"after": after}).items() if k != "after" or v}
            metadata = metadata | {"annotations": annotations}
        result.append(document | {"metadata": metadata, "spec": spec})
    return result


async def with_images_of_predecessors(
    client: Client, namespace: str, documents: Sequence[Object]
) -> list[Object]:
    """The jobs, where each follower that names no image has that of its first predecessor."""
    submitted = _by_name(documents, namespace)
    stored: dict[Target, str | None] = {}

    async def image_for(document: Object) -> str | None:
        for _ in documents:  # A longer chain is a cycle.
            spec = document["spec"]
            if spec.get("image") != LOCAL_IMAGE or not spec.get("after"):
                return cast(str | None, spec.get("image"))
            if (first := _beside(document, spec["after"][0]["job"], namespace)) not in submitted:
                if first not in stored:
                    stored[first] = await image_of(client, first)
                return stored[first]
            document = submitted[first]
        return None

    images = [await image_for(document) for document in documents]
    return [
        document | {"spec": document["spec"] | {"image": image}} if image else document
        for document, image in zip(documents, images, strict=True)
    ]


async def image_of(client: Client, target: Target) -> str | None:
    """The image of the job with this name, or else of the first job of such a sweep."""
    for name in target.name, f"{target.name}-0":
        with suppress(JobNotFound):
            job = as_job(await read_document(client, Target(target.namespace, name)))
            if job.spec.image:
                return job.spec.image
    return None


async def surplus_of_sweeps(
    client: Client, namespace: str, documents: Sequence[Object]
) -> list[GpuJob]:
    """The old members that are left over when whole sweeps replace longer ones of their names.

    Raises `ActionRefused` if one of them is not over.
    """
    members: dict[tuple[str, str], list[GpuJob]] = defaultdict(list)
    for job in (as_job(d) for d in documents if SWEEP_LABEL in (d["metadata"].get("labels") or ())):
        members[job.namespace or namespace, job.metadata.labels[SWEEP_LABEL]].append(job)
    surplus = []
    for (where, sweep), jobs in members.items():
        names = {job.name for job in jobs}
        if names == {f"{sweep}-{number}" for number in range(sweeps.size(jobs[0]) or 0)}:
            for old in map(as_job, await list_documents(client, where, {SWEEP_LABEL: sweep})):
                # A member's rerun has the label too, but a name of its own.
                if old.name not in names and old.name.removeprefix(f"{sweep}-").isdecimal():
                    surplus.append(old)
    for job in surplus:
        if not outcome.is_over(job):
            raise ActionRefused(
                f"cannot replace the sweep of {job.name}: that job is not over, and its work "
                "would be lost; terminate it first, or use another name"
            )
    return surplus


async def delete_all(client: Client, jobs: Iterable[GpuJob]) -> None:
    """Delete the surplus members, but none that was changed since it was read."""
    for job in jobs:
        with suppress(NotFound, Conflict):
            await client.delete(
                GPUJOBS,
                job.name,
                namespace=job.namespace,
                uid=job.uid,
                resource_version=job.resource_version,
            )
            warn(f"deleted {job.name}, since the sweep that replaces it has fewer jobs")


def _by_name(documents: Sequence[Object], namespace: str) -> dict[Target, Object]:
    """The jobs under the names that `after` may give. A sweep's name stands for its first job."""
    found: dict[Target, Object] = {}
    for document in documents:
        metadata = document["metadata"]
        for name in metadata.get("name", ""), (metadata.get("labels") or {}).get(SWEEP_LABEL, ""):
            found.setdefault(_beside(document, name, namespace), document)
    return found


def _beside(document: Object, name: str, namespace: str) -> Target:
    """That name in the job's namespace, which is `namespace` if the job has none."""
    return Target(document["metadata"].get("namespace") or namespace, name)


async def _exists(client: Client, namespace: str, name: str) -> bool:
    with suppress(NotFound):
        await client.get(GPUJOBS, name, namespace=namespace, into=ObjectMetadata)
        return True
    return bool(await list_documents(client, namespace, {SWEEP_LABEL: name}))
