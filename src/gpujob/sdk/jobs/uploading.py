"""Keeps the Secrets with jobs' code, variables and functions in step with the jobs.

A new job is created before its Secrets, so that none is ever without an owner. A stored job gets
its new Secrets before its new spec, and then gives up those that it does not use.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import Self

from gpujob.api.model import Object
from gpujob.api.names import JOB_LABEL
from gpujob.api.types.resource import GpuJob
from gpujob.kube import PODS, SECRETS, Client, Forbidden, KubeError
from gpujob.kube.resources import UNFINISHED_PODS
from gpujob.kube.wire import ObjectMetadata
from gpujob.sdk.define.code.staging import Staged
from gpujob.sdk.errors import JobError
from gpujob.sdk.jobs import outcome
from gpujob.sdk.jobs.reading import GPUJOBS
from gpujob.sdk.jobs.upload_secrets import (
    SECRET_TYPE,
    Upload,
    UploadSecrets,
    as_owners,
    reference,
    upload_names,
    uploads_of,
)
from gpujob.sdk.tasks import to_the_end
from gpujob.sdk.warn import warn

_Key = tuple[str, Upload]  # With its namespace.

_MOST_JOINING = 100


class Uploader:
    """Serves one submission or edit of any number of jobs, inside `async with`."""

    def __init__(self, client: Client, staged: Staged) -> None:
        self._client = client
        self._staged = staged
        self._owner_counts = Counter[_Key]()
        self._joining: dict[_Key, list[GpuJob]] = defaultdict(list)
        self._roots: dict[_Key, str] = defaultdict(str)  # The UID of each one's first Secret.
        self._prepared: dict[_Key, set[str]] = defaultdict(set)  # The edited jobs that own each.
        self._edited: dict[str, dict[str, GpuJob]] = defaultdict(dict)  # By namespace and UID.
        self._maybe_unused: dict[str, set[str]] = defaultdict(set)  # By namespace.

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await to_the_end(self._finish())

    async def add(self, job: GpuJob) -> None:
        """Store the uploads of a job that was just created."""
        for upload in uploads_of(job, self._staged):
            key = job.namespace, upload
            # A sweep's jobs join in batches, since each write has all earlier owners in it. A
            # batch is a small part of them, as it is left out if this process is killed.
            batch = min(_MOST_JOINING, self._owner_counts[key] // 10 + 1)
            if len(joining := [*self._joining[key], job]) >= batch:
                await self._join(key, joining)
                self._owner_counts[key] += len(joining)
                joining = []
            self._joining[key] = joining

    def forget(self, jobs: Iterable[GpuJob]) -> None:
        """Drop new jobs that are being deleted again, so that they are not made owners."""
        gone = {job.uid for job in jobs}
        for joining in self._joining.values():
            joining[:] = [job for job in joining if job.uid not in gone]

    async def prepare(self, edits: Iterable[tuple[GpuJob, GpuJob]], staged: Staged) -> None:
        """Store the uploads that these jobs need after an edit. Each comes as before and after."""
        wanted: dict[_Key, list[GpuJob]] = defaultdict(list)
        for old, new in edits:
            before, after = upload_names(old), upload_names(new)
            if before != after or (after and old.spec.run != new.spec.run):
                self._edited[old.namespace][old.uid] = old
                self._maybe_unused[old.namespace] |= before | after
                for upload in uploads_of(new, staged):
                    if new.uid not in self._prepared.get((new.namespace, upload), ()):
                        wanted[new.namespace, upload].append(new)
        for key, jobs in wanted.items():
            await UploadSecrets(self._client, *key).store(jobs)
            self._prepared[key].update(job.uid for job in jobs)

    async def _join(self, key: _Key, jobs: list[GpuJob]) -> None:
        self._roots[key] = await UploadSecrets(self._client, *key).store(jobs, self._roots[key])

    async def _finish(self) -> None:
        for key, jobs in self._joining.items():
            if jobs:
                await self._join(key, jobs)
        for namespace in self._edited:
            try:
                await self._release_unused(namespace)
            except (KubeError, JobError) as error:
                warn(f"the job's earlier code and variables stay until it is deleted: {error}")

    async def _release_unused(self, namespace: str) -> None:
        """Take the edited jobs off the uploads that they no longer use.

        It goes by the jobs as they are stored now, so the edits may have failed or succeeded.
        """
        edited = self._edited[namespace]
        names = self._maybe_unused[namespace] | await self._owned_by(namespace, edited)
        users: dict[str, list[GpuJob]] = defaultdict(list)
        for job in (await self._client.list(GPUJOBS, namespace=namespace, into=GpuJob)).items:
            for name in upload_names(job):
                users[name].append(job)
        pods = [pod for job in edited.values() for pod in await self._running_pods(job)]
        for name in sorted(names):
            if leaving := edited.keys() - {job.uid for job in users[name]}:
                # Users that own nothing: a job that is being submitted, or the old run's pods.
                staying = as_owners(users[name]) + [
                    reference("v1", PODS.kind, pod["metadata"]["name"], pod["metadata"]["uid"])
                    for pod in pods
                    if name in str(pod["spec"])
                ]
                await UploadSecrets(self._client, namespace, Upload(name)).release(leaving, staying)
        # Store our uploads again. Someone else who edited one of the jobs meanwhile may have taken
        # them for unused, as we do here.
        for (where, upload), uids in self._prepared.items():
            if where == namespace and (jobs := [j for j in users[upload.name] if j.uid in uids]):
                await UploadSecrets(self._client, where, upload).store(jobs)

    async def _owned_by(self, namespace: str, uids: Iterable[str]) -> set[str]:
        """The uploads that these jobs own, even those left by kubectl or by a killed gpujob."""
        with suppress(Forbidden):
            found = await self._client.list(
                SECRETS,
                namespace=namespace,
                field_selector=f"type={SECRET_TYPE}",
                into=ObjectMetadata,
            )
            return {
                secret.metadata["name"]
                for secret in found.items
                if any(owner["uid"] in uids for owner in secret.metadata.get("ownerReferences", ()))
            }
        return set()

    async def _running_pods(self, job: GpuJob) -> list[Object]:
        if outcome.is_over(job):
            return []
        found = await self._client.list(
            PODS,
            namespace=job.namespace,
            label_selector=f"{JOB_LABEL}={job.name}",
            field_selector=UNFINISHED_PODS,
        )
        return found.items
