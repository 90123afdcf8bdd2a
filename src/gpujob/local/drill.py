"""Cuts a node of a local cluster off and lets it back, to rehearse the loss of a node.

The request is an annotation on the Node, which the node's process answers in the same annotation.
"""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gpujob.api.names import FIELD_MANAGER, GROUP
from gpujob.kube import NODES, Client, KubeError, connect
from gpujob.local.errors import LocalClusterError

LINK_ANNOTATION = f"{GROUP}/link"
DISCONNECT, DISCONNECTED, RECONNECT = "disconnect", "disconnected", "reconnect"
"""The annotation's values.

A connected node has none, and any other value says why the node cannot be cut off.
"""

_ANSWER_SECONDS = 20
_POLL_SECONDS = 0.02


def set_connected(kubeconfig: Path, node: str, *, is_connected: bool) -> None:
    """Return once the node is cut off, or is back. One that already is stays so."""

    async def run() -> None:
        async with connect(kubeconfig=kubeconfig) as client:
            await _request(client, node, RECONNECT if is_connected else DISCONNECT)

    # The caller may have an event loop running, as a notebook has.
    with ThreadPoolExecutor(1) as thread:
        try:
            thread.submit(lambda: asyncio.run(run())).result()
        except KubeError as error:
            raise LocalClusterError(f"Cannot reach the local cluster: {error}") from error


async def reconnect_all(client: Client) -> None:
    for node in (await client.list(NODES)).items:
        if node["metadata"].get("annotations", {}).get(LINK_ANNOTATION) == DISCONNECTED:
            await annotate(client, node["metadata"]["name"], RECONNECT)


async def annotate(client: Client, node: str, value: str | None) -> None:
    change = {"metadata": {"annotations": {LINK_ANNOTATION: value}}}
    await client.patch(NODES, node, change, field_manager=FIELD_MANAGER)


async def _request(client: Client, node: str, request: str) -> None:
    names = [each["metadata"]["name"] for each in (await client.list(NODES)).items]
    if node not in names:
        raise LocalClusterError(
            f"The local cluster has no node {node!r}. Its nodes are {', '.join(names)}."
        )
    await annotate(client, node, request)
    for _ in range(int(_ANSWER_SECONDS / _POLL_SECONDS)):
        annotations = (await client.get(NODES, node))["metadata"].get("annotations", {})
        if (answer := annotations.get(LINK_ANNOTATION)) != request:
            break
        await asyncio.sleep(_POLL_SECONDS)
    else:
        answer = "it does not answer, as in a cluster that an earlier release started"
    if answer not in (None, DISCONNECT, DISCONNECTED, RECONNECT):
        await annotate(client, node, None)
        raise LocalClusterError(f"Cannot {request} {node}: {answer}.")
