"""Gives a job's quota back to Kueue, by two changes to the job's own pods."""

from contextlib import suppress
from typing import Any

from gpujob.api.model import Object
from gpujob.api.names import FIELD_MANAGER
from gpujob.api.pod import Pod
from gpujob.controller.kind import QUEUED, Kind
from gpujob.controller.writes import Writes, Written, together
from gpujob.gang.admission import kueue
from gpujob.kube import PODS, Conflict, NotFound
from gpujob.runtime import Key

_MOST_AT_ONCE = 64  # The writes bring on the next pass, which takes the next ones.


async def settle_queued_pods(
    kind: Kind[Any], key: Key, attempt: int | None, writes: Writes
) -> None:
    """`attempt` is the one that is going on. The job may be gone, and its pods not yet."""
    if not (pods := kind.pods.store.by_index(QUEUED, key)):
        return
    changes = [(pod, kueue.LET_GO) for pod in kueue.awaiting_replacement(pods)]
    changes += [(pod, kueue.CLOSE) for pod in kueue.closers(pods, attempt)]
    await together(_patch(kind, pod, change, writes) for pod, change in changes[:_MOST_AT_ONCE])


async def _patch(kind: Kind[Any], pod: Pod, change: Object, writes: Writes) -> None:
    write = kind.client.patch(
        PODS,
        pod.name,
        {"metadata": change["metadata"] | {"uid": pod.uid}},
        namespace=pod.namespace,
        strategy="strategic",
        field_manager=FIELD_MANAGER,
        into=Written,
    )
    with suppress(NotFound, Conflict):  # The watch will bring that news.
        await writes.track(kind.pods, write)
