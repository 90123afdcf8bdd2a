"""Finding jobs on a cluster, and keeping up with one."""

import asyncio
import re
from collections import defaultdict
from collections.abc import AsyncGenerator, Iterator, Mapping, Sequence
from contextlib import aclosing, contextmanager, suppress
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import msgspec

from gpujob.api import names
from gpujob.api.model import LABEL_KEY, LABEL_VALUE, Object
from gpujob.api.types.resource import GpuJob
from gpujob.kube import Client, Forbidden, KubeError, NotFound, Resource, Throttled, Unreachable
from gpujob.runtime import Changed, Deleted, ListComplete, Listed, Watcher
from gpujob.runtime.backoff import Backoff
from gpujob.sdk.errors import JobError, JobNotFound

GPUJOBS = Resource(names.API_VERSION, names.KIND, names.PLURAL)

decode_job = msgspec.json.Decoder(GpuJob).decode

Selector = str | Mapping[str, str] | None
"""Such as `team=vision` or `{"team": "vision"}`."""

JobRef = str | GpuJob
"""A name in the client's namespace, or a job that the client returned, and never its namesake."""

_FEW = 4  # For more jobs of a namespace than this, one list is cheaper than a request for each.
_JOBS_PER_PAGE = 50  # Asking for so many by name costs about as much as one page of a list.
MOST_NAMES = 100  # In a selector, which travels in the URL.


class Scope(NamedTuple):
    """Which jobs a list or a watch covers."""

    namespace: str | None
    """None for all."""
    labels: str | None = None


@dataclass(frozen=True, slots=True)
class Target:
    """Which job is meant. With a UID, a later job of the same name is another job."""

    namespace: str
    name: str
    uid: str = ""

    @classmethod
    def of(cls, job: JobRef, namespace: str) -> "Target":
        """The target of a name or a job. `namespace` is for a name, and for a job that has none."""
        if isinstance(job, str):
            return cls(namespace, job)
        if not job.name:
            raise JobError("this job has no name yet; use the one that `submit` returned")
        return cls(job.namespace or namespace, job.name, job.uid)

    def means(self, job: GpuJob) -> bool:
        is_named = (job.namespace, job.name) == (self.namespace, self.name)
        return is_named and self.uid in ("", job.uid)

    def missing(self) -> JobNotFound:
        if self.uid:
            return JobNotFound(f"the job {self.name} was deleted")
        return JobNotFound(f"there is no job {self.name} in the namespace {self.namespace}")


@dataclass(frozen=True, slots=True)
class JobEvent:
    """A job and what has become of it, as `watch_all`, `logs_all` and `wait_all` yield them."""

    type: str
    """ListStarted, Listed, ListComplete, Changed or Deleted. `wait_all` has types of its own."""
    job: GpuJob | None = None
    """None in ListStarted and ListComplete."""
    error: JobError | None = None
    """In Missed, why the job has not reached the phase."""


Named = TypeVar("Named", GpuJob, Target)


def batches(jobs: Sequence[Named]) -> list[list[Named]]:
    """Group jobs so that one request reads each group: one job by name, or many by namespace."""
    by_namespace: dict[str, list[Named]] = defaultdict(list)
    for job in jobs:
        by_namespace[job.namespace].append(job)
    return [
        batch
        for group in by_namespace.values()
        for batch in ([group] if len(group) > _FEW else [[job] for job in group])
    ]


def pod_scope(jobs: Sequence[GpuJob]) -> tuple[str, str]:
    """The namespace and the label selector of one list that has the pods of a batch."""
    listed = ",".join(job.name for job in jobs)
    narrow = f"{names.JOB_LABEL}={listed}" if len(jobs) == 1 else f"{names.JOB_LABEL} in ({listed})"
    return jobs[0].namespace, narrow if len(jobs) <= MOST_NAMES else names.JOB_LABEL


def selector_text(selector: Selector) -> str | None:
    if not isinstance(selector, Mapping):
        return selector
    for key, value in selector.items():  # Or a comma would add a term.
        if not (re.fullmatch(LABEL_KEY, key) and re.fullmatch(LABEL_VALUE, value)):
            raise ValueError(f"selector: no label can be {key}={value}")
    return ",".join(map("=".join, selector.items()))


def is_unserved(error: NotFound) -> bool:
    """Whether the kind is unknown: the server gives a reason only for a kind that it serves."""
    return not error.reason or error.unserved


def not_installed() -> JobError:
    return JobError(
        "the cluster does not know GpuJobs; install the CRD with `gpujob crd | kubectl apply -f -`"
    )


@contextmanager
def needing_the_crd() -> Iterator[None]:
    """Explain a list of jobs that is not found, which happens only if their kind is unknown."""
    try:
        yield
    except NotFound:
        raise not_installed() from None


async def read_document(client: Client, target: Target) -> Object:
    """The job as the server has it, with any fields that are newer than this program."""
    try:
        document = await client.get(GPUJOBS, target.name, namespace=target.namespace)
    except NotFound as error:
        raise (not_installed() if is_unserved(error) else target.missing()) from None
    if target.uid not in ("", document["metadata"]["uid"]):
        raise target.missing()
    return document


async def list_documents(client: Client, namespace: str | None, selector: Selector) -> list[Object]:
    with needing_the_crd():
        labels = selector_text(selector)
        return (await client.list(GPUJOBS, namespace=namespace, label_selector=labels)).items


async def read_documents(client: Client, targets: Sequence[Target]) -> list[Object]:
    """The jobs, in the targets' order. Raises `JobNotFound` for the first that is missing."""
    found: dict[Target, Object] = {}
    for batch in batches(targets):
        if len(batch) > 1:
            with suppress(Forbidden, NotFound):  # Asking for each one says more, or is allowed.
                found |= await _in_first_pages(client, batch)
    others = [target for target in targets if target not in found]
    reads = (read_document(client, target) for target in others)
    for target, answer in zip(
        others, await asyncio.gather(*reads, return_exceptions=True), strict=True
    ):
        if isinstance(answer, BaseException):
            raise answer
        found[target] = answer
    return [found[target] for target in targets]


async def _in_first_pages(client: Client, batch: Sequence[Target]) -> dict[Target, Object]:
    """The jobs that the first pages of their namespace's list hold.

    In a crowded namespace, more pages would cost more than asking for each job.
    """
    namespace, wanted, found = batch[0].namespace, set(batch), {}
    pages_left = 1 + len(batch) // _JOBS_PER_PAGE
    async with aclosing(client.pages(GPUJOBS, namespace=namespace)) as pages:
        async for page in pages:
            for document in page.items:
                name, uid = document["metadata"]["name"], document["metadata"]["uid"]
                for target in wanted & {Target(namespace, name), Target(namespace, name, uid)}:
                    found[target] = document
            pages_left -= 1
            if not pages_left or len(found) == len(wanted):
                break
    return found


def as_job(document: Object) -> GpuJob:
    try:
        return msgspec.convert(document, GpuJob)
    except msgspec.ValidationError as error:
        name = document["metadata"]["name"]
        raise JobError(f"this version of gpujob cannot read the job {name}: {error}") from error


def read_job(data: msgspec.Raw) -> GpuJob:
    """As `as_job`, from JSON."""
    try:
        return decode_job(data)
    except msgspec.ValidationError:
        return as_job(msgspec.json.decode(data, type=Object))  # It raises, and names the job.


async def versions(client: Client, job: GpuJob) -> AsyncGenerator[GpuJob]:
    """The job as it is now, and after each change. Raises `JobNotFound` once it is deleted."""
    async with aclosing(changes(client, [job])) as news:
        async for item in news:
            if isinstance(item, Target):
                raise item.missing()
            yield item


async def changes(client: Client, batch: Sequence[GpuJob]) -> AsyncGenerator[GpuJob | Target]:
    """As `versions`, for a batch and from one watch. A `Target` is a job that is gone."""
    targets = {job.uid: Target(job.namespace, job.name, job.uid) for job in batch}
    if len(batch) > 1 and (labels := _shared_labels(batch)):
        # Watch by the labels that the batch shares, for as long as nobody edits them. That spares a
        # sweep the rest of its namespace.
        async with aclosing(_changes(client, dict(targets), labels)) as news:
            async for item in news:
                if isinstance(item, Target):
                    if not await _is_gone(client, item):
                        break
                    del targets[item.uid]
                yield item
    if targets:
        async with aclosing(_changes(client, targets, None)) as news:
            async for item in news:
                yield item


async def _changes(
    client: Client, targets: Mapping[str, Target], labels: str | None
) -> AsyncGenerator[GpuJob | Target]:
    first, *others = targets.values()
    watcher = Watcher(
        client,
        GPUJOBS,
        decode_job,
        namespace=first.namespace,
        label_selector=labels,
        field_selector=None if others else f"metadata.name={first.name}",
    )
    unseen = set(targets)
    async with aclosing(aiter(watcher)) as events:
        async for event in events:
            match event:
                case Listed(record) | Changed(record) if record.uid in targets:
                    unseen.discard(record.uid)
                    yield record
                case Deleted(record) if record.uid in targets:
                    yield targets[record.uid]
                case ListComplete():
                    while unseen:
                        yield targets[unseen.pop()]


def _shared_labels(jobs: Sequence[GpuJob]) -> str | None:
    shared = set.intersection(*(set(job.metadata.labels.items()) for job in jobs))
    return selector_text(dict(sorted(shared)))


async def _is_gone(client: Client, target: Target) -> bool:
    """Whether the job was deleted, or False if the cluster will not say. It waits out an outage."""
    backoff = Backoff()
    while True:
        try:
            await read_document(client, target)
        except (Unreachable, Throttled):
            await asyncio.sleep(backoff.next_delay())
        except (JobError, KubeError) as error:
            return isinstance(error, JobNotFound)
        else:
            return False
