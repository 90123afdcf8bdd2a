"""Decides which side of a broken connection is lost, and has the other side give it up.

A supervisor reports only that a peer is silent. Asked to fence that peer, it checks again, and
never renews its lease from then on. So a pod that counts as lost has stopped its ranks for good.
"""

import asyncio
from collections.abc import Collection

from gpujob.api.pods.record import Pod
from gpujob.controller.hub_connection import Connection, Reports
from gpujob.inpod.supervisor import protocol
from gpujob.kube import Client, KubeError
from gpujob.kube.portforward import open_port

# The hub has been silent for `peerTimeout` by then, so this only tells who is cut off from whom.
_HUB_ANSWER_SECONDS = 0.5
_FENCE_SECONDS = 2


async def fence_silent_pods(
    client: Client, hub: Connection, member: Connection | None, pods: Collection[Pod], into: Reports
) -> None:
    """Add the lost pods to `into.fenced`. `pods` are those that are known to hold a lease.

    The hub is the lost one if the controller cannot hear it either, or if it misses most pods.
    """
    uid, node = hub.pod.uid, hub.pod.node
    neighbours = [pod for pod in pods if pod.node == node and pod.uid != uid]
    is_node_in_doubt = bool(neighbours and member and member.silent and member.pod.node != node)
    has_answered, is_node_up = await asyncio.gather(
        hub.ask(_HUB_ANSWER_SECONDS),
        _node_answers(client, hub.pod) if is_node_in_doubt else asyncio.sleep(0, True),
    )
    if member and (not has_answered or 2 * hub.silent > hub.address.pod_count):
        await member.ask(_FENCE_SECONDS, fence=uid)
    if uid not in into.fenced:
        if hub.silent:
            await hub.ask(_FENCE_SECONDS, fence=uid)
    elif not is_node_up:  # Their leases came from the hub, and ended with its own.
        into.fenced |= {pod.uid: into.fenced[uid] for pod in neighbours}


async def _node_answers(client: Client, pod: Pod) -> bool:
    """Whether the pod's kubelet takes a port-forward, as it does if only the pod is frozen."""
    try:
        async with (
            asyncio.timeout(_HUB_ANSWER_SECONDS),
            open_port(client, pod.name, protocol.HUB_PORT, namespace=pod.namespace),
        ):
            return True
    except (KubeError, TimeoutError):
        return False
