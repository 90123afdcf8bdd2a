"""The other jobs that want the nodes which a job waits for."""

import asyncio
import math
from collections.abc import Sequence
from contextlib import aclosing, suppress
from datetime import datetime
from typing import NamedTuple

import msgspec

from gpujob.api.names import JOB_LABEL
from gpujob.api.types.resource import GpuJob
from gpujob.capacity.nodes import PlacedPod
from gpujob.kube import PODS, Client, Forbidden, KubeError, NotFound
from gpujob.sdk.errors import JobError
from gpujob.sdk.insight import reads
from gpujob.sdk.jobs.reading import GPUJOBS, decode_job

_MOST_LISTED = 250
_MOST_ASKED_FOR = 12  # Of those that wait, and again of those that run.
_UNPLACED = "spec.nodeName=,status.phase=Pending"


class KnownJobs(NamedTuple):
    jobs: list[GpuJob]
    are_all: bool
    """Whether these are all the jobs that the user may list."""


async def first_jobs(client: Client, home: str) -> KnownJobs:
    """The first page of the jobs that the user may list.

    The server cannot leave out finished jobs, and there may be thousands.
    """
    for namespace in None, home:
        with suppress(Forbidden, NotFound):
            return await _first_jobs_in(client, namespace)
    return KnownJobs([], True)


async def _first_jobs_in(client: Client, namespace: str | None) -> KnownJobs:
    jobs, listed = [], 0
    pages = client.pages(GPUJOBS, namespace=namespace, page_size=_MOST_LISTED + 1, into=msgspec.Raw)
    async with aclosing(pages):
        async for page in pages:
            for item in page.items:
                with suppress(msgspec.ValidationError):
                    jobs.append(decode_job(item))
            if (listed := listed + len(page.items)) > _MOST_LISTED:
                return KnownJobs(jobs, False)
    return KnownJobs(jobs, True)


async def with_those_of_pods(
    client: Client, known: KnownJobs, placed: Sequence[PlacedPod], namespace: str | None
) -> KnownJobs:
    """Adds the jobs whose pods have waited longest, and those whose pods started last."""
    if known.are_all:
        return known
    read = reads.records(
        client, PODS, _read_metadata, namespace, labels=JOB_LABEL, fields=_UNPLACED
    )
    waiting = sorted(await reads.if_allowed(read) or (), key=lambda pod: pod.creation_timestamp)
    started = sorted(placed, key=lambda pod: -pod.since.timestamp() if pod.since else -math.inf)
    have = {(job.namespace, job.name) for job in known.jobs}
    wanted: set[tuple[str, str]] = set()
    for names in (
        ((pod.namespace, pod.labels[JOB_LABEL]) for pod in waiting),
        ((pod.namespace, pod.holder) for pod in started if "/" not in pod.holder),
    ):
        wanted.update([*dict.fromkeys(names)][:_MOST_ASKED_FOR])
    found = await asyncio.gather(*(_get(client, *name) for name in sorted(wanted - have)))
    return KnownJobs([*known.jobs, *filter(None, found)], False)


class _Metadata(msgspec.Struct, rename="camel"):
    namespace: str
    labels: dict[str, str]
    creation_timestamp: datetime


class _Pod(msgspec.Struct):
    metadata: _Metadata


def _read_metadata(data: msgspec.Raw) -> _Metadata:
    return msgspec.json.decode(data, type=_Pod).metadata


async def _get(client: Client, namespace: str, name: str) -> GpuJob | None:
    with suppress(KubeError, JobError):  # Anyone who may edit a pod can spoil its labels.
        return await reads.job(client, namespace, name)
    return None
