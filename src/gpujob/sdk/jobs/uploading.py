"""Stores a job's snapshot and variables in Secrets, which Kubernetes deletes with their last job.

The job is created first, so that no Secret is ever without an owner. Jobs own one small Secret,
the anchor, and that owns a snapshot's parts: so a job that comes or goes rewrites no megabytes.

The garbage collector reads an object, finds its owners gone, and then deletes it by UID. An owner
added in between does not save it. So a job joins an anchor only if an earlier owner still exists
afterwards. Otherwise the anchor is made again, under a UID that no collection is after.
"""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Self

from gpujob.api.job import Job
from gpujob.api.model import Object
from gpujob.api.names import API_VERSION, GROUP, KIND
from gpujob.api.types.resource import GpuJob
from gpujob.api.types.uploads import PART_BYTES, PART_KEY
from gpujob.kube import (
    SECRETS,
    AlreadyExists,
    Client,
    Conflict,
    Forbidden,
    Invalid,
    KubeError,
    NotFound,
)
from gpujob.kube.wire import ObjectMetadata
from gpujob.sdk.define.code.staging import Staged
from gpujob.sdk.errors import JobError
from gpujob.sdk.jobs.reading import GPUJOBS

MAX_OWNERS = 5_000  # Each takes 190 bytes of the 1.5 MiB that etcd allows the anchor.
_TYPE = f"{GROUP}/upload"
_AT_ONCE = 4
_JOIN_TOGETHER = 100
_TRIES = 8


@dataclass(frozen=True)
class Upload:
    """An anchor and its parts. With no `data`, an earlier job has stored them, or nobody has."""

    name: str
    parts: tuple[str, ...] = ()
    data: Mapping[str, bytes] | None = field(default=None, compare=False, repr=False)
    archive: bytes = field(default=b"", compare=False, repr=False)


def uploads_of(job: GpuJob, staged: Staged) -> list[Upload]:
    names = Job(job).variable_secrets
    found = [Upload(name, data=staged.variables.get(name)) for name in names]
    if code := job.spec.code:
        upload = Upload(code.secret, tuple(code.part_secrets))
        packed = staged.snapshots.get(code.secret)
        found.append(replace(upload, data={}, archive=packed.archive) if packed else upload)
    return found


async def store_uploads(client: Client, job: GpuJob, staged: Staged) -> None:
    """For a stored job that is about to get this spec."""
    for upload in uploads_of(job, staged):
        await _Anchor(client, job.namespace, upload).store([job])


class Uploader:
    """Serves one submission of any number of jobs, inside `async with`."""

    def __init__(self, client: Client, staged: Staged) -> None:
        self._client = client
        self._staged = staged
        self._stored: set[tuple[str, Upload]] = set()
        self._joining: dict[tuple[str, Upload], list[GpuJob]] = defaultdict(list)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._join()

    async def add(self, job: GpuJob, sent: Object) -> None:
        """For a job that was just created. If this fails it could never start, and is deleted."""
        try:
            await self._add(job, sent["spec"])
        except BaseException:
            with suppress(KubeError):
                await self._client.delete(GPUJOBS, job.name, namespace=job.namespace, uid=job.uid)
            raise
        if any(len(jobs) >= _JOIN_TOGETHER for jobs in self._joining.values()):
            await self._join()

    async def _add(self, job: GpuJob, sent: Object) -> None:
        if any(sent.get(name) and not getattr(job.spec, name) for name in ("code", "setup")):
            raise JobError("the cluster's CRD is too old for code and setup; run `gpujob install`")
        for upload in uploads_of(job, self._staged):
            key = job.namespace, upload
            if key not in self._stored:
                await _Anchor(self._client, *key).store([job])
                self._stored.add(key)
            else:
                self._joining[key].append(job)

    async def _join(self) -> None:
        for key, jobs in list(self._joining.items()):
            await _Anchor(self._client, *key).store(jobs)
            del self._joining[key]


@dataclass(frozen=True)
class _Anchor:
    client: Client
    namespace: str
    upload: Upload

    async def store(self, jobs: Sequence[GpuJob]) -> None:
        owners = [_reference(API_VERSION, KIND, job.name, job.uid) for job in jobs]
        try:
            for tries in range(_TRIES):
                # Each of these means that someone else has just changed one of the Secrets.
                with suppress(AlreadyExists, Conflict, NotFound):
                    # An anchor that we replace may have been joined on the strength of our jobs.
                    others = await self._other_users() if tries else []
                    if uid := await self._hold(_unique([*owners, *others])):
                        await self._store_parts(uid)
                        return
        except Forbidden as error:
            raise JobError(f"cannot store the job's code or variables: {error}") from error
        raise JobError(f"the Secret {self.upload.name} kept changing; submit the job again")

    async def _hold(self, owners: list[Object]) -> str | None:
        """The anchor's UID, once it is safe from collection. None means to try again."""
        name = self.upload.name
        if not (anchor := await self._metadata(name)):
            return await self._create(name, self.upload.data, owners)
        earlier = anchor.get("ownerReferences", [])
        if len(_unique([*earlier, *owners])) > MAX_OWNERS:
            raise JobError(f"at most {MAX_OWNERS:,} jobs can share {name}; delete finished ones")
        if witness := await self._first_alive(earlier):
            # The version is not checked: lists of owners merge, and the UID cannot change.
            change = {"metadata": {"uid": anchor["uid"], "ownerReferences": owners}}
            try:
                await self.client.patch(
                    SECRETS, name, change, namespace=self.namespace, strategy="strategic"
                )
            except Invalid:
                return None
            if await self._first_alive([witness, *earlier]):
                return str(anchor["uid"])
        self._require_data()
        version = None if witness else anchor["resourceVersion"]
        await self.client.delete(
            SECRETS, name, namespace=self.namespace, uid=anchor["uid"], resource_version=version
        )
        return None

    async def _store_parts(self, anchor_uid: str) -> None:
        owner = _reference("v1", SECRETS.kind, self.upload.name, anchor_uid)
        turns = asyncio.Semaphore(_AT_ONCE)

        async def store(number: int) -> None:
            async with turns:
                await self._store_part(number, owner)

        # The last goes last: the controller takes it as the sign that all are there.
        numbers = range(len(self.upload.parts))
        for batch in (numbers[:-1], numbers[-1:]):
            tasks = [asyncio.create_task(store(number)) for number in batch]
            try:
                await asyncio.gather(*tasks)
            finally:
                for task in tasks:
                    task.cancel()

    async def _store_part(self, number: int, owner: Object) -> None:
        name = self.upload.parts[number]
        if found := await self._metadata(name):
            if any(other["uid"] == owner["uid"] for other in found.get("ownerReferences", ())):
                return
            self._require_data()  # It is an earlier anchor's, and about to be collected.
            with suppress(NotFound):
                await self.client.delete(SECRETS, name, namespace=self.namespace, uid=found["uid"])
        content = self.upload.archive[number * PART_BYTES : (number + 1) * PART_BYTES]
        try:
            await self._create(name, {PART_KEY: content}, [owner])
        except AlreadyExists:  # Another submission of the same folder was quicker.
            await self._store_part(number, owner)

    async def _create(
        self, name: str, data: Mapping[str, bytes] | None, owners: list[Object]
    ) -> str:
        self._require_data()
        metadata = {"name": name, "ownerReferences": owners}
        secret = {"metadata": metadata, "type": _TYPE, "immutable": True, "data": data}
        created = await self.client.create(
            SECRETS, secret, namespace=self.namespace, into=ObjectMetadata
        )
        return str(created.metadata["uid"])

    def _require_data(self) -> None:
        if self.upload.data is None:
            flag = "--code" if self.upload.parts else "--secret-env"
            raise JobError(
                f"the Secret {self.upload.name} is missing or incomplete in the namespace "
                f"{self.namespace}: it goes with the last job that used it; give {flag} again"
            )

    async def _metadata(self, name: str) -> Object | None:
        with suppress(NotFound):
            found = await self.client.get(
                SECRETS, name, namespace=self.namespace, into=ObjectMetadata
            )
            return found.metadata
        return None

    async def _first_alive(self, owners: Iterable[Object]) -> Object | None:
        for owner in owners:
            with suppress(NotFound):
                job = await self.client.get(
                    GPUJOBS, owner["name"], namespace=self.namespace, into=ObjectMetadata
                )
                if job.metadata["uid"] == owner["uid"] and "deletionTimestamp" not in job.metadata:
                    return owner
        return None

    async def _other_users(self) -> list[Object]:
        jobs = (await self.client.list(GPUJOBS, namespace=self.namespace, into=GpuJob)).items
        users = (job for job in jobs if self.upload in uploads_of(job, Staged()))
        return [_reference(API_VERSION, KIND, job.name, job.uid) for job in users]


def _reference(api_version: str, kind: str, name: str, uid: str) -> Object:
    return {"apiVersion": api_version, "kind": kind, "name": name, "uid": uid}


def _unique(owners: Iterable[Object]) -> list[Object]:
    return list({owner["uid"]: owner for owner in owners}.values())
