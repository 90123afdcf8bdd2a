"""Gives a job's quota back to its admission system, by patches to the job's own pods."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any

from gpujob.api.model import Object
from gpujob.api.names import FIELD_MANAGER
from gpujob.api.pods.record import Pod
from gpujob.controller.kind import JobKind
from gpujob.controller.writes import Writes, Written, together
from gpujob.gang import quota_patches
from gpujob.kube import PODS, Conflict, NotFound

_MOST_AT_ONCE = 64  # The writes bring on the next pass, which takes the next ones.


async def settle_queued_pods(
    kind: JobKind[Any], pods: Collection[Pod], attempt: int | None, writes: Writes
) -> None:
    """Patch a job's pods so that their admission system frees the quota that they are done with.

    `attempt` is the one that is going on. The job may be gone, and its pods not yet.
    """
    if not pods:
        return
    changes = quota_patches(pods, attempt)
    await together(_patch(kind, pod, change, writes) for pod, change in changes[:_MOST_AT_ONCE])


async def _patch(kind: JobKind[Any], pod: Pod, change: Object, writes: Writes) -> None:
    write = kind.client.patch(
        PODS,
        pod.name,
        change | {"metadata": change.get("metadata", {}) | {"uid": pod.uid}},
        namespace=pod.namespace,
        strategy="strategic",
        field_manager=FIELD_MANAGER,
        into=Written,
    )
    with suppress(NotFound, Conflict):  # The watch will bring that news.
        await writes.track(kind.pods, write)
