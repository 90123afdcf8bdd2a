"""Finds the missing Secret or ConfigMap behind a pod that only says ContainerCreating."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

from msgspec.structs import replace

from gpujob.api.job import Job
from gpujob.api.model import Object
from gpujob.api.pod import Pod, PodReason
from gpujob.kube import CONFIG_MAPS, SECRETS, Client, KubeError, NotFound, Resource

LOOK_EVERY = timedelta(seconds=30)


@dataclass(slots=True)
class MountProbe:
    """Asks only about pods that are slow to start, so a healthy job costs nothing."""

    next_look: datetime | None = None
    _missing: dict[str, str] | None = None  # By task.

    async def explain(self, client: Client, job: Job, pods: list[Pod], now: datetime) -> list[Pod]:
        """The pods, with a reason on each that waits for something missing."""
        mounting = {
            name for name, task in job.tasks.items() if any(_sources(task.template["spec"]))
        }
        slow = (
            [pod for pod in pods if pod.task in mounting and _is_starting(pod)] if mounting else []
        )
        if not slow:
            self.next_look = self._missing = None
            return pods
        self.next_look = (
            self.next_look or min(pod.placed or pod.created for pod in slow) + LOOK_EVERY
        )
        if self.next_look <= now:
            self.next_look = now + LOOK_EVERY
            self._missing = {
                t: await _first_missing(client, job, t) for t in {p.task for p in slow}
            }
        missing = self._missing or {}
        return [
            replace(pod, waiting=PodReason("FailedMount", missing[pod.task]))
            if missing.get(pod.task) and _is_starting(pod)
            else pod
            for pod in pods
        ]


def _is_starting(pod: Pod) -> bool:
    is_placed = pod.phase == "Pending" and bool(pod.node)
    return is_placed and not (pod.has_begun or pod.waiting or pod.deleted)


def _sources(pod_spec: Object) -> Iterator[tuple[Resource, Object]]:
    for volume in pod_spec.get("volumes", ()):
        for holder in (volume, *volume.get("projected", {}).get("sources", ())):
            for field, resource in (("secret", SECRETS), ("configMap", CONFIG_MAPS)):
                if field in holder and not holder[field].get("optional"):
                    yield resource, holder[field]


async def _first_missing(client: Client, job: Job, task: str) -> str:
    for resource, source in _sources(job.tasks[task].template["spec"]):
        name = source.get("secretName") or source.get("name", "")
        try:
            found = await client.get(resource, name, namespace=job.namespace)
        except NotFound:
            return f"{resource.kind} {name} does not exist"
        except KubeError:
            continue  # What cannot be read may well be there.
        keys = {*found.get("data", ()), *found.get("binaryData", ())}
        if lacking := [item["key"] for item in source.get("items", ()) if item["key"] not in keys]:
            return f"{resource.kind} {name} has no key {lacking[0]}"
    return ""
