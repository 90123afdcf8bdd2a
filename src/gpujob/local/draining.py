"""Stops a cluster's pods as a planned stop does, so that they can save before the cluster goes."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from gpujob.api import names
from gpujob.kube import PODS, Client, KubeError, NotFound, Resource, connect
from gpujob.kube.resources import PLACED_PODS
from gpujob.local.drill import reconnect_all

GPUJOBS = Resource(names.API_VERSION, names.KIND, names.PLURAL)

_ANSWER_SECONDS = 10
_QUIET_SECONDS = 2  # A longer wait is explained to the user.
_POLL_SECONDS = 0.1


async def drain(kubeconfig: Path, notify: Callable[[str], None]) -> set[tuple[str, str]]:
    """Suspend the jobs that have running pods, delete other pods, and wait until all have ended.

    Returns the namespace and name of each job that it suspended. It gives up on a cluster that
    does not answer, and on pods that outlast their grace period.
    """
    suspended: set[tuple[str, str]] = set()
    with contextlib.suppress(KubeError, TimeoutError):
        async with connect(kubeconfig=kubeconfig) as client:
            pods = await running_pods(client)
            await reconnect_all(client)  # Or their pods would not hear of the stop.
            for pod in pods:
                with contextlib.suppress(NotFound):
                    await _ask_to_stop(client, pod, suspended)
            await _wait_for(client, pods, notify)
    return suspended


async def running_pods(client: Client) -> list[dict[str, Any]]:
    """List the pods that are on a node and have not ended. Raises KubeError or TimeoutError."""
    async with asyncio.timeout(_ANSWER_SECONDS):
        return (await client.list(PODS, field_selector=PLACED_PODS)).items


async def set_suspended(client: Client, namespace: str, job: str, suspend: bool) -> None:
    await client.patch(GPUJOBS, job, {"spec": {"suspend": suspend}}, namespace=namespace)


async def _ask_to_stop(
    client: Client, pod: dict[str, Any], suspended: set[tuple[str, str]]
) -> None:
    metadata = pod["metadata"]
    namespace, owners = metadata["namespace"], metadata.get("ownerReferences", ())
    job = next((owner["name"] for owner in owners if owner["kind"] == names.KIND), None)
    if job is None:
        await client.delete(PODS, metadata["name"], namespace=namespace)
    elif (namespace, job) not in suspended:
        stored = await client.get(GPUJOBS, job, namespace=namespace)
        if not stored["spec"].get("suspend") and "completionTime" not in stored.get("status", {}):
            await set_suspended(client, namespace, job, True)
            suspended.add((namespace, job))


async def _wait_for(
    client: Client, pods: list[dict[str, Any]], notify: Callable[[str], None]
) -> None:
    grace = max(map(_grace_seconds, pods), default=0)
    waiting = {pod["metadata"]["uid"] for pod in pods}
    began, has_explained = time.monotonic(), False
    while waiting and (waited := time.monotonic() - began) < grace + _ANSWER_SECONDS:
        if waited > _QUIET_SECONDS and not has_explained:
            notify(f"Waiting up to {grace} s for pods to save and stop.")
            has_explained = True
        await asyncio.sleep(_POLL_SECONDS)
        waiting &= {pod["metadata"]["uid"] for pod in await running_pods(client)}


def _grace_seconds(pod: dict[str, Any]) -> int:
    own = pod["spec"]["terminationGracePeriodSeconds"]
    return int(pod["metadata"].get("deletionGracePeriodSeconds", own))
