"""The objects that a new cluster needs before it can take a job."""

import asyncio
import contextlib

from gpujob.api.validation.crd import crd
from gpujob.kube import CRDS, AlreadyExists, Client, Conflict, Resource

_NAMESPACES = Resource("v1", "Namespace", "namespaces", namespaced=False)
_SERVICE_ACCOUNTS = Resource("v1", "ServiceAccount", "serviceaccounts")


async def create_namespace(client: Client, name: str) -> None:
    """With the account that pods need, which the controller manager would take seconds to make."""
    for resource, called in (_NAMESPACES, name), (_SERVICE_ACCOUNTS, "default"):
        with contextlib.suppress(AlreadyExists):
            await client.create(resource, {"metadata": {"name": called}}, namespace=name)


async def install_crd(client: Client) -> None:
    """Return once GpuJobs can be created without delay."""
    definition = crd()
    name = definition["metadata"]["name"]
    try:
        await client.create(CRDS, definition)
    except AlreadyExists:  # From an earlier life of the cluster, and perhaps an earlier release.
        await client.patch(
            CRDS,
            name,
            [{"op": "replace", "path": "/spec", "value": definition["spec"]}],
            strategy="json",
        )
    while True:
        stored = await client.get(CRDS, name)
        for condition in stored["status"].get("conditions") or ():
            if (condition["type"], condition["status"]) == ("Established", "True"):
                # While this is under 5 s old, the server holds each create for 2 s, so that its
                # replicas can catch up. Ours has none.
                condition["lastTransitionTime"] = "2000-01-01T00:00:00Z"
                with contextlib.suppress(Conflict):
                    await client.replace(CRDS, stored, subresource="status")
                    return
        await asyncio.sleep(0.02)
