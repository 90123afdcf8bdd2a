"""Finds out what holds up a pod that only says ContainerCreating."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from msgspec.structs import replace

from gpujob.api.job import Job
from gpujob.api.model import Object
from gpujob.api.pods.record import STILL_CREATING, Pod, PodReason
from gpujob.api.reasons.messages import describe_missing
from gpujob.api.reasons.waiting import Waiting, WaitReason
from gpujob.kube import CONFIG_MAPS, EVENTS, SECRETS, Client, KubeError, NotFound, Resource

LOOK_EVERY = timedelta(seconds=30)
_MOST_TASKS = 8


@dataclass(slots=True)
class StartProbe:
    """Finds why pods are slow to start. It asks about no others, so a healthy job is free."""

    next_look: datetime | None = None
    missing: dict[str, Waiting] = field(default_factory=dict)  # By task.
    _reasons: dict[str, PodReason] = field(default_factory=dict)  # Likewise.

    async def explain(self, client: Client, job: Job, pods: list[Pod], now: datetime) -> list[Pod]:
        """The pods, with a reason on each that waits for one."""
        slow = [pod for pod in pods if pod.is_starting and pod.task in job.tasks]
        if not slow:
            self.next_look, self.missing, self._reasons = None, {}, {}
            return pods
        self.next_look = (
            self.next_look or min(pod.placed or pod.created for pod in slow) + LOOK_EVERY
        )
        if self.next_look <= now:
            self.next_look = now + LOOK_EVERY
            await self._look(client, job, {pod.task: pod for pod in reversed(slow)})
        return [
            replace(pod, waiting=self._reasons[pod.task])
            if pod.task in self._reasons and pod.is_starting
            else pod
            for pod in pods
        ]

    async def _look(self, client: Client, job: Job, samples: dict[str, Pod]) -> None:
        found = {task: await _first_missing(client, job, task) for task in samples}
        self.missing = {task: missing for task, missing in found.items() if missing}
        self._reasons = {
            task: PodReason("FailedMount", describe_missing(missing))
            for task, missing in self.missing.items()
        }
        for task in sorted(samples.keys() - self.missing.keys())[:_MOST_TASKS]:
            if warning := await _latest_warning(client, samples[task]):
                self._reasons[task] = PodReason(STILL_CREATING, warning)


async def _latest_warning(client: Client, pod: Pod) -> str:
    """The pod's latest Event, if that is a warning.

    Errors of volumes, networks and device claims show in Events, and nowhere else.
    """
    selector = f"involvedObject.uid={pod.uid}"
    try:
        events = (await client.list(EVENTS, namespace=pod.namespace, field_selector=selector)).items
    except KubeError:
        return ""
    # Skip the scheduler's Events, which are about the time before the pod had a node.
    events = [event for event in events if "Schedul" not in event.get("reason", "")]
    last = max(events, key=lambda e: e.get("lastTimestamp") or e.get("eventTime") or "", default={})
    is_warning = last.get("type") == "Warning"
    return f"{last.get('reason', '')}: {last.get('message', '')}" if is_warning else ""


def _sources(pod_spec: Object) -> Iterator[tuple[Resource, Object]]:
    for volume in pod_spec.get("volumes", ()):
        for holder in (volume, *volume.get("projected", {}).get("sources", ())):
            for key, resource in (("secret", SECRETS), ("configMap", CONFIG_MAPS)):
                if key in holder and not holder[key].get("optional"):
                    yield resource, holder[key]


async def _first_missing(client: Client, job: Job, task: str) -> Waiting | None:
    parts = [(SECRETS, {"name": n}) for n in (job.spec.code.part_secrets if job.spec.code else ())]
    for resource, source in (*_sources(job.tasks[task].template["spec"]), *parts):
        name = source.get("secretName") or source.get("name", "")
        try:
            found = await client.get(resource, name, namespace=job.namespace)
        except NotFound:
            return Waiting(WaitReason.MOUNT_MISSING, resource.kind, name)
        except KubeError:
            continue  # What cannot be read may well be there.
        keys = {*found.get("data", ()), *found.get("binaryData", ())}
        if lacking := [item["key"] for item in source.get("items", ()) if item["key"] not in keys]:
            return Waiting(WaitReason.MOUNT_MISSING, resource.kind, name, lacking[0])
    return None
