"""Notices a gang scheduler that does not answer, as when its CRDs have outlived an uninstall."""

from collections.abc import Collection, Iterable
from datetime import datetime, timedelta

from gpujob.api.model import Object
from gpujob.api.pods.record import Pod
from gpujob.gang.backend import Backend

PATIENCE = timedelta(seconds=30)
"""How long a scheduler may be silent before it counts as absent.

A scheduler answers within seconds, and a standby takes over from a dead one within 15.
"""


def deadline(backend: Backend, groups: Collection[Object], pods: Iterable[Pod]) -> datetime | None:
    """When the scheduler counts as absent. None if it has answered, or has not been asked.

    `groups` and `pods` are all the job's. A pod behind a gate has not reached the scheduler.
    """
    if not (backend.scheduler_name and groups):
        return None
    if backend.answers_in_status and any(group.get("status") for group in groups):
        return None
    asked = []
    for pod in pods:
        if pod.node or pod.unplaced:
            return None
        asked.append(pod.created)
    if backend.admits_groups:
        asked += [datetime.fromisoformat(g["metadata"]["creationTimestamp"]) for g in groups]
    return max(asked) + PATIENCE if asked else None
