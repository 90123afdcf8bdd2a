"""Lists and watches a job's pods, keeping only what reading their logs needs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import NamedTuple

import msgspec

from gpujob.api import names
from gpujob.api.facts.ranks import rank_of
from gpujob.api.job import Job
from gpujob.api.model import Model
from gpujob.api.types.resource import GpuJob, Metadata
from gpujob.kube import PODS, Client
from gpujob.runtime import Watcher
from gpujob.sdk.jobs.reading import batches, pod_scope
from gpujob.sdk.logs.lines import Source


class ContainerState(NamedTuple):
    """How far a container has come. A later state compares greater, so a stale one is ignored."""

    restarts: int
    stopped: bool


@dataclass(frozen=True, slots=True)
class LoggingContainer:
    """A container that has started, and so has a log."""

    name: str
    source: Source
    state: ContainerState


@dataclass(frozen=True, slots=True)
class LoggingPod:
    namespace: str
    name: str
    uid: str
    resource_version: str
    owners: tuple[str, ...]
    created: datetime | None
    containers: tuple[LoggingContainer, ...]
    is_supervised: bool = False
    """Whether it restarts in place, so that one log holds several attempts."""
    has_succeeded: bool = False
    attempt: int = 0
    has_moved: bool = False
    """Whether it holds a rank other than its name's, and so may have held others before."""
    node: str = ""


class _Variable(Model, frozen=True):
    name: str
    value: str = ""


class _Container(Model, frozen=True):
    name: str
    env: tuple[_Variable, ...] = ()


class _Spec(Model, frozen=True):
    containers: tuple[_Container, ...]
    node_name: str = ""


class _ContainerStatus(Model, frozen=True):
    name: str
    restart_count: int = 0
    state: dict[str, msgspec.Raw] = msgspec.field(default_factory=dict)
    last_state: dict[str, msgspec.Raw] = msgspec.field(default_factory=dict)


class _Status(Model, frozen=True):
    phase: str = ""
    init_container_statuses: tuple[_ContainerStatus, ...] = ()
    container_statuses: tuple[_ContainerStatus, ...] = ()


class _Pod(Model, frozen=True):
    metadata: Metadata
    spec: _Spec
    status: _Status = _Status()


_decode = msgspec.json.Decoder(_Pod).decode


def watch_pods(client: Client, batch: Sequence[GpuJob]) -> Watcher[LoggingPod]:
    """Watch the jobs' pods. It also shows others, such as an earlier namesake's."""
    namespace, labels = pod_scope(batch)
    read = partial(read_logging_pod, jobs=_by_name(batch))
    return Watcher(client, PODS, read, namespace=namespace, label_selector=labels)


async def list_pods(client: Client, job: GpuJob) -> list[LoggingPod]:
    return (await list_pods_of(client, [job]))[job.uid]


async def list_pods_of(client: Client, jobs: Sequence[GpuJob]) -> dict[str, list[LoggingPod]]:
    """Each job's pods by the job's UID, with few lists however many the jobs are."""
    found: dict[str, list[LoggingPod]] = {}
    for batch in batches(jobs):
        owned: dict[str, list[LoggingPod]] = {job.uid: [] for job in batch}
        namespace, labels = pod_scope(batch)
        read = partial(read_logging_pod, jobs=_by_name(batch))
        async for page in client.pages(
            PODS, namespace=namespace, label_selector=labels, into=msgspec.Raw
        ):
            for pod in map(read, page.items):
                for owner in filter(owned.__contains__, pod.owners):
                    owned[owner].append(pod)
        found |= owned
    return found


async def get_pod(client: Client, pod: LoggingPod) -> LoggingPod:
    """Whichever pod has this one's name now."""
    data = await client.get(PODS, pod.name, namespace=pod.namespace, into=msgspec.Raw)
    return read_logging_pod(data, {})


def read_logging_pod(data: msgspec.Raw, jobs: Mapping[str, Job]) -> LoggingPod:
    """Decode a pod.

    `jobs`, by name, tell how ranks are numbered. A pod of any other job gets its index.
    """
    pod = _decode(data)
    metadata, status = pod.metadata, pod.status
    job = jobs.get(metadata.labels.get(names.JOB_LABEL, ""))
    is_spare = names.SPARE_LABEL in metadata.labels  # It has no rank to show a log for.
    containers = tuple(
        LoggingContainer(
            c.name,
            _source(pod, c.name, job),
            ContainerState(c.restart_count, "running" not in c.state),
        )
        for c in (() if is_spare else status.init_container_statuses + status.container_statuses)
        if "running" in c.state or "terminated" in c.state or "terminated" in c.last_state
    )
    return LoggingPod(
        namespace=metadata.namespace,
        name=metadata.name,
        uid=metadata.uid,
        resource_version=metadata.resource_version,
        owners=tuple(owner.uid for owner in metadata.owner_references),
        created=metadata.creation_timestamp,
        containers=containers,
        is_supervised=names.ORDER_ANNOTATION in metadata.annotations,
        has_moved=any(_has_moved(job, each.source) for each in containers[:1]),
        has_succeeded=status.phase == "Succeeded",
        node=pod.spec.node_name,
        attempt=_number(metadata.labels.get(names.ATTEMPT_LABEL, "")),
    )


def _has_moved(job: Job | None, source: Source) -> bool:
    if not (job and job.asks_to_move_ranks):
        return False
    return source.pod != job.own_pod_name(source.task, source.index)


def _by_name(batch: Sequence[GpuJob]) -> dict[str, Job]:
    return {job.name: Job(job) for job in batch}


def _source(pod: _Pod, container: str, job: Job | None) -> Source:
    labels, (main, *_) = pod.metadata.labels, pod.spec.containers
    variables = {variable.name: variable.value for variable in main.env}
    index = _number(labels.get(names.INDEX_LABEL, ""))
    return Source(
        job=labels.get(names.JOB_LABEL, ""),
        pod=pod.metadata.name,
        task=labels.get(names.TASK_LABEL, ""),
        index=index,
        rank=rank_of(job, index, variables, pod.metadata.annotations) if job else index,
        attempt=_number(labels.get(names.ATTEMPT_LABEL, "")),
        container="" if container == main.name else container,
    )


def _number(text: str) -> int:
    return int(text) if text.isdecimal() else 0
