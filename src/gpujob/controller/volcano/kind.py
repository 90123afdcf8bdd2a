"""Volcano's Job as a kind that the controller serves."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from typing import Self

import msgspec
from msgspec.structs import replace

from gpujob.api import names
from gpujob.api.draft import PodDraft
from gpujob.api.job import Job
from gpujob.api.model import Object
from gpujob.api.types.resource import GpuJob
from gpujob.api.types.status import Status
from gpujob.controller.kind import BY_JOB, JobKind
from gpujob.controller.volcano.commands import COMMANDS, Command, age_order, read_command, target_of
from gpujob.controller.volcano.record import VolcanoJob, read_job
from gpujob.controller.volcano.status import TAKEN_OVER, with_state, write_status
from gpujob.controller.writes import Writes, Written
from gpujob.convert import volcano
from gpujob.kube import Client, Forbidden, NotFound, Resource
from gpujob.lifecycle import Announcement
from gpujob.runtime import Informer, Key, Watcher

logger = logging.getLogger(__name__)

_PREFIX = "volcano.sh/"
_FORWARDING = f"{_PREFIX}job-forwarding"
_QUEUES = Resource("scheduling.volcano.sh/v1beta1", "Queue", "queues", namespaced=False)


class VolcanoKind(JobKind[VolcanoJob]):
    resource = Resource(volcano.API_VERSION, volcano.KIND, "jobs")
    pod_selector = f"{names.JOB_LABEL},{_PREFIX}job-name"
    _commands: Informer[Command] | None = None

    @classmethod
    async def connect(cls, client: Client, namespace: str | None) -> Self:
        kind = cls(client, namespace)
        try:
            await client.resource_for(COMMANDS.api_version, COMMANDS.kind)
        except NotFound:
            logger.warning("The cluster has no Command kind, so vcctl cannot suspend or resume")
        else:
            watcher = Watcher(client, COMMANDS, read_command, namespace=namespace)
            kind._commands = Informer(watcher, indexes={BY_JOB: target_of})
            kind.related.append((kind._commands, target_of))
        return kind

    def decode(self, data: bytes | msgspec.Raw) -> VolcanoJob:
        return read_job(data)

    async def as_gpujob(self, record: VolcanoJob, writes: Writes, now: datetime) -> GpuJob | None:
        job = record.job
        if record.mistake:
            await self._report_mistake(record, writes, now)
            return None
        if job.status is None and await self._annotate_for_forwarding(record, writes):
            return None
        commands = self._commands_for(record)
        handled = job.status.last_request_id if job.status else ""
        spent = [c for c in commands if c.uid == handled or not c.as_request()]
        for command in spent:
            with suppress(NotFound):
                await self.client.delete(
                    COMMANDS, command.name, namespace=command.namespace, uid=command.uid
                )
        if commands and not spent:
            return replace(job, spec=replace(job.spec, request=commands[0].as_request()))
        return job

    def status_to_store(
        self, record: VolcanoJob, job: Job, status: Status, terminating: int, now: datetime
    ) -> Object | None:
        before = job.stored.status
        untouched = before and before.phase is status.phase and job.spec.request is None
        if untouched and status.reason == TAKEN_OVER:
            return None  # Volcano's own account of a job that it stopped is left as it is.
        wanted = write_status(job, status, terminating, record.status, now)
        return None if wanted == record.status else wanted

    def events(self, job: Job, status: Status) -> Iterator[Announcement]:
        before, request = job.stored.status, job.spec.request
        if request and request.id != (before and before.last_request_id):
            yield Announcement("Normal", "CommandIssued", f"A Command asked for {request.action}")
        if (cause := status.cause) and cause.action and cause != (before and before.cause):
            yield Announcement("Normal", "ExecuteAction", f"Carrying out {cause.action}")

    def edit(self, job: Job, status: Status, pod: PodDraft) -> None:
        _label_as_volcano_does(job, status, pod)

    def _commands_for(self, record: VolcanoJob) -> list[Command]:
        key = Key(record.namespace, record.name)
        named = self._commands.store.by_index(BY_JOB, key) if self._commands else []
        return sorted((c for c in named if c.target and c.target.uid == record.uid), key=age_order)

    async def _report_mistake(self, record: VolcanoJob, writes: Writes, now: datetime) -> None:
        """Store why the spec is invalid. A new job fails; one that has started is left alone."""
        phase = record.status.get("state", {}).get("phase") or "Failed"
        state = with_state(record.status, phase, "InvalidSpec", record.mistake, now)
        if record.status | state != record.status:
            with suppress(NotFound):
                await self.store_status(record, record.status | state, writes)

    async def _annotate_for_forwarding(self, record: VolcanoJob, writes: Writes) -> bool:
        """Annotate a new job whose queue spans clusters, and say whether that changed it."""
        if _FORWARDING in record.job.metadata.annotations:
            return False
        try:
            queue = await self.client.get(_QUEUES, record.job.spec.queue or "default")
        except (NotFound, Forbidden):
            return False
        if not queue.get("spec", {}).get("extendClusters"):
            return False
        change = {"metadata": {"uid": record.uid, "annotations": {_FORWARDING: "true"}}}
        write = self.client.patch(
            self.resource,
            record.name,
            change,
            namespace=record.namespace,
            field_manager=names.FIELD_MANAGER,
            into=Written,
        )
        await writes.track(self.jobs, write)
        return True


def _label_as_volcano_does(job: Job, status: Status, pod: PodDraft) -> None:
    """Add the labels and annotations that Volcano's own controller puts on a pod."""
    identity = {
        "job-name": job.name,
        "task-spec": pod.task.name,
        "task-index": str(pod.index),
        "queue-name": job.spec.queue or "default",
    }
    labels = identity | {"job-namespace": job.namespace}
    if names.PARTITION_LABEL in pod.labels:
        labels["partition-id"] = pod.labels[names.PARTITION_LABEL]
    annotations = identity | {
        "job-version": str(status.attempt),
        "job-retry-count": str(status.retry_count),
        "template-uid": f"{job.name}-{pod.task.name}",
    }
    pod.labels.update({_PREFIX + key: value for key, value in labels.items()})
    pod.annotations.update({_PREFIX + key: value for key, value in annotations.items()})
    if job.stored.metadata.annotations.get(_FORWARDING) == "true":
        pod.labels[_FORWARDING] = pod.annotations[_FORWARDING] = "true"
