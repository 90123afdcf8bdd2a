"""Stores new jobs, with the code and secrets that they bring."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from gpujob.api.model import Object
from gpujob.api.types.resource import GpuJob
from gpujob.kube import AlreadyExists, ApiError, Client, KubeError, NotFound
from gpujob.sdk.define.build import as_document
from gpujob.sdk.define.code.staging import Staged
from gpujob.sdk.errors import JobError, JobExists, JobNotFound
from gpujob.sdk.jobs import provenance, reading, related, replacing
from gpujob.sdk.jobs.cluster_warnings import (
    warn_of_devices,
    warn_of_hidden_variables,
    warn_of_unknown_destinations,
)
from gpujob.sdk.jobs.editing import FIELD_MANAGER, Editor, naming_unknown_fields
from gpujob.sdk.jobs.queues import with_queue_placed
from gpujob.sdk.jobs.reading import GPUJOBS, Target
from gpujob.sdk.jobs.runtimes import find_for
from gpujob.sdk.jobs.uploading import Uploader
from gpujob.sdk.outputs.place import Places
from gpujob.sdk.tasks import to_the_end
from gpujob.sdk.warn import warn

NewJob = GpuJob | Mapping[str, Any]
_Rehearsed = tuple[GpuJob | None, GpuJob]
"""The job that would be replaced, if any, and the job as it would be stored."""

_AT_ONCE = 8


@dataclass(frozen=True)
class Submitter:
    client: Client
    namespace: str
    """For the jobs that name none."""
    replace: bool

    async def rehearse(self, job: NewJob) -> GpuJob:
        """The job as it would be stored, by the API server's dry run."""
        [document] = await self._documents([job], dry_run=True)
        _, rehearsed = await self._rehearse(document)
        await warn_of_hidden_variables(self.client, [rehearsed])
        await warn_of_devices(self.client, [rehearsed])
        return rehearsed

    async def submit_all(
        self, jobs: Iterable[NewJob], on_submit: Callable[[GpuJob], object] | None
    ) -> list[GpuJob]:
        """Store the jobs in their order. Whatever could refuse one is tried before any is."""
        jobs = [*jobs]
        documents, staged = await self._documents(jobs, dry_run=False), Staged.of(jobs)
        olds: list[GpuJob | None] = [None] * len(documents)
        stored, surplus = [], []
        async with Uploader(self.client, staged) as uploader:
            if self.replace or len(documents) > 1:
                rehearsed = await self._rehearse_all(documents)
                if self.replace:
                    surplus = await related.surplus_of_sweeps(
                        self.client, self.namespace, documents
                    )
                await uploader.prepare([(old, new) for old, new in rehearsed if old], staged)
                olds = [old for old, _ in rehearsed]
            for document, old in zip(documents, olds, strict=True):
                try:
                    stored.append(await self._store(document, old, uploader))
                except (ApiError, JobError):
                    uploader.forget(await self._take_back(stored))
                    raise
                if on_submit:
                    on_submit(stored[-1])
        await related.delete_all(self.client, surplus)
        await warn_of_hidden_variables(self.client, stored)
        await warn_of_unknown_destinations(self.client, stored)
        await warn_of_devices(self.client, stored)
        return stored

    async def _documents(self, jobs: list[NewJob], *, dry_run: bool) -> list[Object]:
        documents, targets = [], set()
        for job in jobs:
            document = as_document(job, await find_for(self.client, job, self.namespace))
            if (target := self._target(document)).name and target in targets:
                raise JobError(f"two of the jobs are named {target.name}")
            targets.add(target)
            documents.append(provenance.with_user(document))
        documents = await related.without_gone_predecessors(self.client, self.namespace, documents)
        documents = await related.with_images_of_predecessors(
            self.client, self.namespace, documents
        )
        documents = await Places(self.client, self.namespace, dry_run=dry_run).fill_in(documents)
        return [
            await with_queue_placed(self.client, d, self._target(d).namespace) for d in documents
        ]

    async def _rehearse_all(self, documents: list[Object]) -> list[_Rehearsed]:
        """Try every job in a dry run, several at once, and raise the first refusal."""
        rehearsed = []
        for start in range(0, len(documents), _AT_ONCE):
            calls = map(self._rehearse, documents[start : start + _AT_ONCE])
            for outcome in await asyncio.gather(*calls, return_exceptions=True):
                if isinstance(outcome, BaseException):
                    raise outcome
                rehearsed.append(outcome)
        return rehearsed

    async def _rehearse(self, document: Object) -> _Rehearsed:
        if self.replace and (target := self._target(document)).name:
            with suppress(JobNotFound):
                return await replacing.replace(Editor(self.client, None), target, document)
        return None, await self._create(document, dry_run=True)

    async def _store(self, document: Object, old: GpuJob | None, uploader: Uploader) -> GpuJob:
        """Create or replace one job, and store its uploads.

        A new job is deleted again if its uploads fail or are interrupted, since it could not start.
        """
        if old:
            target = Target(old.namespace, old.name, old.uid)
            with suppress(JobNotFound):  # Its time to live may have just ended.
                return (await replacing.replace(Editor(self.client, uploader), target, document))[1]
        created = []

        async def create() -> None:
            created.append(await self._create(document, dry_run=False))

        try:
            await to_the_end(create())
            [job] = created
            await uploader.add(job)
        except BaseException:
            uploader.forget(created)
            await to_the_end(self._delete(created))
            raise
        return job

    async def _take_back(self, stored: list[GpuJob]) -> list[GpuJob]:
        """Delete the new jobs after a refusal that no dry run foresaw, such as by a quota."""
        if created := [job for job in stored if job.metadata.generation == 1]:
            await to_the_end(self._delete(created))
            warn(f"deleted {created[0].name} and every other new job again, since one was refused")
        return created

    async def _delete(self, jobs: Iterable[GpuJob]) -> None:
        for job in jobs:
            with suppress(KubeError):
                await self.client.delete(GPUJOBS, job.name, namespace=job.namespace, uid=job.uid)

    async def _create(self, document: Object, *, dry_run: bool) -> GpuJob:
        metadata, namespace = document["metadata"], self._target(document).namespace
        try:
            with naming_unknown_fields():
                created = await self.client.create(
                    GPUJOBS,
                    document,
                    namespace=namespace,
                    field_manager=FIELD_MANAGER,
                    dry_run=dry_run,
                    strict=True,
                )
        except AlreadyExists:
            name = metadata.get("name") or metadata["generateName"]
            taken = JobExists(f"the job {name} already exists in the namespace {namespace}")
            taken.name, taken.namespace = name, namespace
            raise taken from None
        except NotFound as error:
            missing = JobError(f"there is no namespace {namespace}")
            raise (reading.not_installed() if reading.is_unserved(error) else missing) from None
        return reading.as_job(created)

    def _target(self, document: Object) -> Target:
        metadata = document["metadata"]
        return Target(metadata.get("namespace") or self.namespace, metadata.get("name") or "")
