"""Stores new jobs, with the code and secrets that they bring."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from gpujob.api.model import Object
from gpujob.api.types.resource import GpuJob
from gpujob.kube import AlreadyExists, Client, NotFound
from gpujob.sdk.define.build import as_document
from gpujob.sdk.define.code.staging import Staged
from gpujob.sdk.errors import JobError, JobExists
from gpujob.sdk.jobs import reading, replacing
from gpujob.sdk.jobs.editing import FIELD_MANAGER
from gpujob.sdk.jobs.queues import with_queue_placed
from gpujob.sdk.jobs.runtimes import find_for
from gpujob.sdk.jobs.uploading import Uploader

NewJob = GpuJob | Mapping[str, Any]

_AT_ONCE = 8


@dataclass(frozen=True)
class Submitter:
    client: Client
    namespace: str
    """For the jobs that name none."""
    replace: bool

    async def rehearse(self, job: NewJob) -> GpuJob:
        return await self._create(await self._document(job), Staged(), dry_run=True)

    async def submit_all(
        self, jobs: Iterable[NewJob], on_submit: Callable[[GpuJob], object] | None
    ) -> list[GpuJob]:
        jobs = [*jobs]
        staged = Staged.of(jobs)
        documents = [await self._document(job) for job in jobs]
        if len(documents) > 1:
            await self._rehearse_all(documents)
        created = []
        async with Uploader(self.client, staged) as uploader:
            for document in documents:
                created.append(await self._create(document, staged, dry_run=False))
                if created[-1].metadata.generation == 1:  # A replaced one has its uploads.
                    await uploader.add(created[-1], document)
                if on_submit:
                    on_submit(created[-1])
        return created

    async def _rehearse_all(self, documents: list[Object]) -> None:
        """Raises the first refusal. Unlike the real calls, these need keep no order."""
        for start in range(0, len(documents), _AT_ONCE):
            calls = (
                self._create(d, Staged(), dry_run=True) for d in documents[start : start + _AT_ONCE]
            )
            for outcome in await asyncio.gather(*calls, return_exceptions=True):
                if isinstance(outcome, BaseException):
                    raise outcome

    async def _document(self, job: NewJob) -> Object:
        return as_document(job, await find_for(self.client, job, self.namespace))

    async def _create(self, document: Object, staged: Staged, *, dry_run: bool) -> GpuJob:
        metadata = document["metadata"]
        namespace = metadata.get("namespace") or self.namespace
        document = await with_queue_placed(self.client, document, namespace)
        try:
            created = await self.client.create(
                reading.GPUJOBS,
                document,
                namespace=namespace,
                field_manager=FIELD_MANAGER,
                dry_run=dry_run,
            )
        except AlreadyExists:
            if self.replace and metadata.get("name"):
                return await replacing.replace(
                    self.client, namespace, document, staged, dry_run=dry_run
                )
            name = metadata.get("name") or metadata["generateName"]
            taken = JobExists(f"the job {name} already exists in the namespace {namespace}")
            taken.name, taken.namespace = name, namespace
            raise taken from None
        except NotFound as error:
            missing = JobError(f"there is no namespace {namespace}")
            raise (reading.not_installed() if reading.is_unserved(error) else missing) from None
        return reading.as_job(created)
