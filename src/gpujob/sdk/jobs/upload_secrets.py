"""The Secrets of one upload, and who owns them. Kubernetes deletes them with their last owner.

The jobs own one small Secret, the root, and that owns a snapshot's parts. So a job that comes or
goes rewrites no megabytes. An upload of variables has no parts, and its root holds the values.

The garbage collector reads an object, finds its owners gone, and then deletes it by UID. An owner
added in between does not save it. So a job joins a root only if an earlier owner still exists
afterwards. Otherwise the root is made again, under a UID that no collection is after.
"""

import asyncio
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from gpujob.api.job import Job
from gpujob.api.model import Object
from gpujob.api.names import API_VERSION, GROUP, KIND
from gpujob.api.types.resource import GpuJob
from gpujob.api.types.uploads import PART_BYTES, PART_KEY
from gpujob.kube import (
    PODS,
    SECRETS,
    AlreadyExists,
    Client,
    Conflict,
    Forbidden,
    Invalid,
    NotFound,
)
from gpujob.kube.wire import ObjectMetadata
from gpujob.sdk.define.code.staging import Staged
from gpujob.sdk.errors import JobError
from gpujob.sdk.jobs.reading import GPUJOBS
from gpujob.sdk.jobs.snapshot_total import require_room

SECRET_TYPE = f"{GROUP}/upload"
MAX_OWNERS = 5_000  # Each takes 190 bytes of the 1.5 MiB that etcd allows the root.
_AT_ONCE = 4
_TRIES = 8


@dataclass(frozen=True)
class Upload:
    """A root and its parts. With no `data`, an earlier job has stored them, or nobody has."""

    name: str
    parts: tuple[str, ...] = ()
    data: Mapping[str, bytes] | None = field(default=None, compare=False, repr=False)
    archive: bytes = field(default=b"", compare=False, repr=False)


def uploads_of(job: GpuJob, staged: Staged) -> list[Upload]:
    """Those that the job names, with their content if `staged` has it."""
    found = [Upload(name, data=staged.variables.get(name)) for name in Job(job).variable_secrets]
    if code := job.spec.code:
        upload = Upload(code.secret, tuple(code.part_secrets))
        packed = staged.snapshots.get(code.secret)
        found.append(replace(upload, data={}, archive=packed.archive) if packed else upload)
    return found


def upload_names(job: GpuJob) -> set[str]:
    return {upload.name for upload in uploads_of(job, Staged())}


def reference(api_version: str, kind: str, name: str, uid: str) -> Object:
    return {"apiVersion": api_version, "kind": kind, "name": name, "uid": uid}


def as_owners(jobs: Iterable[GpuJob]) -> list[Object]:
    return [reference(API_VERSION, KIND, job.name, job.uid) for job in jobs]


@dataclass(frozen=True)
class UploadSecrets:
    client: Client
    namespace: str
    upload: Upload

    async def store(self, jobs: Sequence[GpuJob], whole_root: str = "") -> str:
        """Make these jobs owners, create whichever Secret is missing, and return the root's UID.

        The parts are not read again if that is still `whole_root`, which an earlier call returned.
        """
        try:
            for tries in range(_TRIES):
                # Each of these means that someone else has just changed one of the Secrets.
                with suppress(AlreadyExists, Conflict, NotFound):
                    # Others may have joined a root that we have deleted, counting on our jobs.
                    others = await self._users() if tries else []
                    if uid := await self._join(_unique(as_owners([*jobs, *others]))):
                        if uid != whole_root:
                            await self._store_parts(uid)
                        return uid
        except Forbidden as error:
            raise JobError(f"cannot store the job's code or variables: {error}") from error
        raise self._kept_changing()

    async def release(self, leaving: Collection[str], staying: Sequence[Object]) -> None:
        """Take away the owners with these UIDs and add `staying`. With none left, delete it.

        Each write names the version that was read, so that an owner who joins meanwhile is kept.
        """
        name, where = self.upload.name, self.namespace
        for _ in range(_TRIES):
            root = await self._metadata(name) or {}
            earlier = root.get("ownerReferences", [])
            others = [owner for owner in earlier if owner["uid"] not in leaving]
            if others == earlier:
                return
            version = root["resourceVersion"]
            with suppress(Conflict, NotFound):
                if owners := _unique([*others, *staying])[:MAX_OWNERS]:
                    change = {"metadata": {"resourceVersion": version, "ownerReferences": owners}}
                    await self.client.patch(
                        SECRETS, name, change, namespace=where, into=ObjectMetadata
                    )
                else:
                    await self.client.delete(
                        SECRETS, name, namespace=where, resource_version=version
                    )
                return
        raise self._kept_changing()

    async def _join(self, owners: list[Object]) -> str | None:
        """The root's UID, once it is safe from collection. None means to try again."""
        name = self.upload.name
        if not (root := await self._metadata(name)):
            if self.upload.archive:
                await require_room(self.client, self.namespace, name, len(self.upload.archive))
            return await self._create(name, self.upload.data, owners)
        earlier = root.get("ownerReferences", [])
        if len(_unique([*earlier, *owners])) > MAX_OWNERS:
            raise JobError(f"at most {MAX_OWNERS:,} jobs can share {name}; delete finished ones")
        if alive := await self._first_alive(earlier):
            # The version is not checked: lists of owners merge, and the UID cannot change.
            change = {"metadata": {"uid": root["uid"], "ownerReferences": owners}}
            try:
                joined = await self.client.patch(
                    SECRETS, name, change, namespace=self.namespace, strategy="strategic"
                )
            except Invalid:
                return None
            # Count only those that are still owners. A job that was released meanwhile still
            # exists, but has kept nothing from collection.
            uids = {owner["uid"] for owner in joined["metadata"]["ownerReferences"]}
            if await self._first_alive(o for o in (alive, *earlier) if o["uid"] in uids):
                return str(root["uid"])
        self._require_data()
        version = None if alive else root["resourceVersion"]
        await self.client.delete(
            SECRETS, name, namespace=self.namespace, uid=root["uid"], resource_version=version
        )
        return None

    async def _store_parts(self, root_uid: str) -> None:
        owner = reference("v1", SECRETS.kind, self.upload.name, root_uid)
        turns = asyncio.Semaphore(_AT_ONCE)

        async def store(number: int) -> None:
            async with turns:
                await self._store_part(number, owner)

        # The controller starts the job when it sees the last part, so that one waits for the rest.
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
            self._require_data()  # It belongs to an earlier root, and about to be collected.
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
        secret = {"metadata": metadata, "type": SECRET_TYPE, "immutable": True, "data": data}
        created = await self.client.create(
            SECRETS, secret, namespace=self.namespace, into=ObjectMetadata
        )
        return str(created.metadata["uid"])

    def _require_data(self) -> None:
        if self.upload.data is None:
            lost = "--code" if self.upload.parts else "--secret-env or the function"
            raise JobError(
                f"the Secret {self.upload.name} is missing or incomplete in the namespace "
                f"{self.namespace}: it goes with the last job that used it; give {lost} again"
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
            kind = PODS if owner["kind"] == PODS.kind else GPUJOBS
            with suppress(NotFound):
                found = await self.client.get(
                    kind, owner["name"], namespace=self.namespace, into=ObjectMetadata
                )
                metadata = found.metadata
                if metadata["uid"] == owner["uid"] and "deletionTimestamp" not in metadata:
                    return owner
        return None

    async def _users(self) -> list[GpuJob]:
        jobs = (await self.client.list(GPUJOBS, namespace=self.namespace, into=GpuJob)).items
        return [job for job in jobs if self.upload.name in upload_names(job)]

    def _kept_changing(self) -> JobError:
        return JobError(f"the Secret {self.upload.name} kept changing; submit the job again")


def _unique(owners: Iterable[Object]) -> list[Object]:
    return list({owner["uid"]: owner for owner in owners}.values())
