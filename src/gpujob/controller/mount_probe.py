"""Finds the missing Secret or ConfigMap behind a pod that only says ContainerCreating."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from msgspec.structs import replace

from gpujob.api.job import Job
from gpujob.api.messages import describe_missing
from gpujob.api.model import Object
from gpujob.api.pod import Pod, PodReason
from gpujob.api.waiting import Waiting, WaitReason
from gpujob.kube import CONFIG_MAPS, SECRETS, Client, KubeError, NotFound, Resource

LOOK_EVERY = timedelta(seconds=30)


@dataclass(slots=True)
class MountProbe:
    """Asks only about pods that are slow to start, so a healthy job costs nothing."""

    next_look: datetime | None = None
    missing: dict[str, Waiting] = field(default_factory=dict)  # By task.

    async def explain(self, client: Client, job: Job, pods: list[Pod], now: datetime) -> list[Pod]:
        """The pods, with a reason on each that waits for something missing."""
        mounting = {
            name for name, task in job.tasks.items() if any(_sources(task.template["spec"]))
        }
        slow = [pod for pod in pods if pod.task in mounting and pod.is_starting] if mounting else []
        if not slow:
            self.next_look, self.missing = None, {}
            return pods
        self.next_look = (
            self.next_look or min(pod.placed or pod.created for pod in slow) + LOOK_EVERY
        )
        if self.next_look <= now:
            self.next_look = now + LOOK_EVERY
            found = {t: await _first_missing(client, job, t) for t in {p.task for p in slow}}
            self.missing = {task: missing for task, missing in found.items() if missing}
        return [
            replace(pod, waiting=PodReason("FailedMount", describe_missing(self.missing[pod.task])))
            if pod.task in self.missing and pod.is_starting
            else pod
            for pod in pods
        ]


def _sources(pod_spec: Object) -> Iterator[tuple[Resource, Object]]:
    for volume in pod_spec.get("volumes", ()):
        for holder in (volume, *volume.get("projected", {}).get("sources", ())):
            for key, resource in (("secret", SECRETS), ("configMap", CONFIG_MAPS)):
                if key in holder and not holder[key].get("optional"):
                    yield resource, holder[key]


async def _first_missing(client: Client, job: Job, task: str) -> Waiting | None:
    for resource, source in _sources(job.tasks[task].template["spec"]):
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
