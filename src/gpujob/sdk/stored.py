"""Finding jobs on a cluster, and keeping up with one."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass

import msgspec

from gpujob.api import names
from gpujob.api.model import Object
from gpujob.api.resource import GpuJob
from gpujob.kube import Client, NotFound, Resource
from gpujob.runtime import Changed, Deleted, ListComplete, Listed, Watcher
from gpujob.sdk.errors import JobError, JobNotFound

GPUJOBS = Resource(names.API_VERSION, names.KIND, names.PLURAL)

decode_job = msgspec.json.Decoder(GpuJob).decode


@dataclass(frozen=True, slots=True)
class Target:
    """Which job is meant. With a UID, a later job of the same name is another job."""

    namespace: str
    name: str
    uid: str = ""

    def missing(self) -> JobNotFound:
        if self.uid:
            return JobNotFound(f"the job {self.name} was deleted")
        return JobNotFound(f"there is no job {self.name} in the namespace {self.namespace}")


@dataclass(frozen=True, slots=True)
class JobEvent:
    """What `watch_all` yields. The two that mark the ends of a list have no job."""

    type: str
    """ListStarted, Listed, ListComplete, Changed or Deleted."""
    job: GpuJob | None = None


def is_unserved(error: NotFound) -> bool:
    """Whether the kind is unknown: the server gives a reason only for a kind that it serves."""
    return not error.reason or error.unserved


def not_installed() -> JobError:
    return JobError(
        "the cluster does not know GpuJobs; install the CRD with `gpujob crd | kubectl apply -f -`"
    )


async def read_document(client: Client, target: Target) -> Object:
    """The job as the server has it, with any fields that are newer than this program."""
    try:
        document = await client.get(GPUJOBS, target.name, namespace=target.namespace)
    except NotFound as error:
        raise (not_installed() if is_unserved(error) else target.missing()) from None
    if target.uid not in ("", document["metadata"]["uid"]):
        raise target.missing()
    return document


def as_job(document: Object) -> GpuJob:
    try:
        return msgspec.convert(document, GpuJob)
    except msgspec.ValidationError as error:
        name = document["metadata"]["name"]
        raise JobError(f"this version of gpujob cannot read the job {name}: {error}") from error


async def events(
    client: Client, namespace: str | None, selector: str | None
) -> AsyncGenerator[JobEvent]:
    watcher = Watcher(client, GPUJOBS, decode_job, namespace=namespace, label_selector=selector)
    try:
        async with aclosing(aiter(watcher)) as seen:
            async for event in seen:
                yield JobEvent(type(event).__name__, getattr(event, "record", None))
    except NotFound:
        raise not_installed() from None


async def versions(client: Client, job: GpuJob) -> AsyncGenerator[GpuJob]:
    """The job as it is now, and after each change. Raises `JobNotFound` once it is deleted."""
    watcher = Watcher(
        client,
        GPUJOBS,
        decode_job,
        namespace=job.namespace,
        field_selector=f"metadata.name={job.name}",
    )
    found = False
    async with aclosing(aiter(watcher)) as events:
        async for event in events:
            match event:
                case Listed(record) | Changed(record) if record.uid == job.uid:
                    found = True
                    yield record
                case Deleted():
                    break
                case ListComplete() if not found:
                    break
    raise Target(job.namespace, job.name, job.uid).missing()
