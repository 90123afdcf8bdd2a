"""A kind of job that the controller serves. Each is mapped onto GpuJob, and back."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Any, ClassVar, Generic, Self

import msgspec

from gpujob.api import names
from gpujob.api.draft import PodDraft
from gpujob.api.job import Job
from gpujob.api.model import Object
from gpujob.api.types.resource import GpuJob
from gpujob.api.types.status import Status
from gpujob.controller import sentinels
from gpujob.controller.writes import Writes, Written
from gpujob.gang import read_pod
from gpujob.kube import PODS, Client, Resource
from gpujob.lifecycle import Announcement
from gpujob.runtime import Informer, Key, Watcher, owned_by
from gpujob.runtime.records import R

BY_JOB = "job"
# These find a job's few special pods without a look at all the others.
REFUSED = "refused"
QUEUED = "queued"


class JobKind(ABC, Generic[R]):
    """The informers of one kind of job, and how it is translated to and from a GpuJob."""

    resource: ClassVar[Resource]
    pod_selector: ClassVar[str] = names.JOB_LABEL

    def __init__(self, client: Client, namespace: str | None) -> None:
        self.client = client
        self.namespace = namespace
        job_of = owned_by(self.resource)
        self.jobs = Informer(Watcher(client, self.resource, self.decode, namespace=namespace))
        self.pods = Informer(
            Watcher(client, PODS, read_pod, namespace=namespace, label_selector=self.pod_selector),
            indexes={
                BY_JOB: job_of,
                REFUSED: lambda pod: job_of(pod) if pod.is_refused and not pod.spare else (),
                QUEUED: lambda pod: job_of(pod) if pod.queued else (),
            },
        )
        self.sentinels = sentinels.informer(client, namespace)
        self.related: list[tuple[Informer[Any], Callable[[Any], Iterable[Key]]]] = [
            (self.pods, job_of),
            (self.sentinels, sentinels.job_of),
        ]

    @classmethod
    async def connect(cls, client: Client, namespace: str | None) -> Self:
        return cls(client, namespace)

    @abstractmethod
    def decode(self, data: bytes | msgspec.Raw) -> R: ...

    @abstractmethod
    async def as_gpujob(self, record: R, writes: Writes, now: datetime) -> GpuJob | None:
        """The job for the state machine, or None if this pass has nothing more to do."""

    @abstractmethod
    def status_to_store(
        self, record: R, job: Job, status: Status, terminating: int, now: datetime
    ) -> Status | Object | None:
        """The status in this kind's own shape, or None if the record has it already.

        `terminating` counts the pods that are being deleted, or will be once this is stored.
        """

    def events(self, job: Job, status: Status) -> Iterable[Announcement]:
        """What this kind's users expect to hear when this status follows the stored one."""
        return ()

    def is_new(self, record: R) -> bool:
        """Whether the job has been neither served nor edited, if this kind can be sure of that."""
        return False

    def edit(self, job: Job, status: Status, pod: PodDraft) -> None:
        """Add what this kind's users expect to find on a pod."""

    async def store_status(self, record: R, status: Status | Object, writes: Writes) -> str:
        """Write the status, and return the job's new version.

        Raises `Conflict` if the job has changed since `record`.
        """
        body = {
            "apiVersion": self.resource.api_version,
            "kind": self.resource.kind,
            "metadata": {
                "namespace": record.namespace,
                "name": record.name,
                "uid": record.uid,
                "resourceVersion": record.resource_version,
            },
            "status": status,
        }
        write = self.client.replace(
            self.resource,
            body,
            subresource="status",
            field_manager=names.FIELD_MANAGER,
            into=Written,
        )
        return await writes.track(self.jobs, write)


class GpuJobKind(JobKind[GpuJob]):
    resource = Resource(names.API_VERSION, names.KIND, names.PLURAL)
    _decoder = msgspec.json.Decoder(GpuJob)

    def decode(self, data: bytes | msgspec.Raw) -> GpuJob:
        return self._decoder.decode(data)

    def is_new(self, record: GpuJob) -> bool:
        return record.status is None and record.metadata.generation == 1

    async def as_gpujob(self, record: GpuJob, writes: Writes, now: datetime) -> GpuJob:
        return record

    def status_to_store(
        self, record: GpuJob, job: Job, status: Status, terminating: int, now: datetime
    ) -> Status | None:
        return None if status == record.status else status
