"""A long list of jobs, whose start can be shown while the rest is still to come."""

import sys
from collections.abc import AsyncGenerator, Callable, Collection, Iterable, Sequence
from contextlib import aclosing, suppress
from typing import NamedTuple, Self, TypeVar

import msgspec

from gpujob.api.names import USER_ANNOTATION
from gpujob.api.types.resource import GpuJob
from gpujob.kube import Client
from gpujob.sdk.errors import JobNotFound
from gpujob.sdk.jobs import outcome
from gpujob.sdk.jobs.history import deleted_jobs
from gpujob.sdk.jobs.provenance import current_user
from gpujob.sdk.jobs.reading import (
    GPUJOBS,
    Scope,
    Target,
    as_job,
    needing_the_crd,
    read_document,
    read_documents,
    read_job,
)

T = TypeVar("T")

FIRST_PART = 500
ALL = sys.maxsize
"""A size for the first part that asks for everything, in one list."""


class _Metadata(msgspec.Struct):
    uid: str


class _Identified(msgspec.Struct):
    metadata: _Metadata


_identify = msgspec.json.Decoder(_Identified).decode


class Filter(NamedTuple):
    """Which jobs a list shows, beyond what the API server can select."""

    phases: Collection[str] = ()
    user: str | None = None
    history: bool = False

    @classmethod
    def of(cls, phases: Collection[str], user: str | None, mine: bool, history: bool) -> Self:
        if mine and user is not None:
            raise ValueError("mine cannot go with user")
        return cls([*map(outcome.parse_phase, phases)], current_user() if mine else user, history)

    @property
    def is_empty(self) -> bool:
        """Whether every job passes, so that none need be decoded."""
        return not self.phases and self.user is None

    def has(self, job: GpuJob) -> bool:
        is_users = self.user in (None, job.metadata.annotations.get(USER_ANNOTATION, ""))
        return is_users and (not self.phases or outcome.listed_as(job) in self.phases)


async def named(
    client: Client, targets: Sequence[Target], read: Callable[[msgspec.Raw], T], wanted: Filter
) -> AsyncGenerator[list[T]]:
    """These jobs in one part, with `history` followed by their deleted namesakes.

    Raises `JobNotFound` for one of which there is nothing.
    """
    documents, records = [], []
    if not wanted.history:
        documents = await read_documents(client, targets)
    else:
        for target in targets:
            with suppress(JobNotFound):
                documents.append(await read_document(client, target))
        existing = [*map(as_job, documents)]
        for namespace in {target.namespace for target in targets}:
            async for part in deleted_jobs(client, Scope(namespace), {j.uid for j in existing}):
                records += [job for job in part if any(target.means(job) for target in targets)]
        for target in targets:
            if not any(map(target.means, [*existing, *records])):
                raise target.missing()
    chosen = (job for job in documents if wanted.is_empty or wanted.has(as_job(job)))
    yield _read_all([*chosen, *filter(wanted.has, records)], read)


async def in_parts(
    client: Client,
    scope: Scope,
    read: Callable[[msgspec.Raw], T],
    wanted: Filter,
    first: int | None = None,
) -> AsyncGenerator[list[T]]:
    """The first so many jobs, then all the others, and then the deleted ones. A part may be empty.

    The second part has a list of its own: a consumer may wait on a pager for longer than the
    server keeps a list's place.
    """
    first = first or FIRST_PART
    seen: set[str] = set()
    for size in first, FIRST_PART:
        part: list[T] = []
        is_first = not seen
        pages = client.pages(
            GPUJOBS,
            namespace=scope.namespace,
            label_selector=scope.labels,
            page_size=min(size, FIRST_PART),
            into=msgspec.Raw,
        )
        with needing_the_crd():
            async with aclosing(pages):
                async for page in pages:
                    for item in page.items:
                        if (uid := _identify(item).metadata.uid) not in seen:
                            seen.add(uid)
                            if wanted.is_empty or wanted.has(read_job(item)):
                                part.append(read(item))
                    if is_first and len(seen) >= first:
                        break
        yield part
        if len(seen) < first:
            break
    if wanted.history:
        async with aclosing(deleted_jobs(client, scope, seen)) as parts:
            async for records in parts:
                yield _read_all([job for job in records if wanted.has(job)], read)


def _read_all(jobs: Iterable[object], read: Callable[[msgspec.Raw], T]) -> list[T]:
    return [read(msgspec.Raw(msgspec.json.encode(job))) for job in jobs]


async def cut_up(parts: AsyncGenerator[list[T]]) -> AsyncGenerator[list[T]]:
    """The same items in parts of at most `FIRST_PART`, none of them empty."""
    async with aclosing(parts):
        async for part in parts:
            for start in range(0, len(part), FIRST_PART):
                yield part[start : start + FIRST_PART]
