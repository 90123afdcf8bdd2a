"""The objects that a new cluster needs before it can take a job."""

import asyncio
import contextlib

from gpujob.api.validation.crd import crd
from gpujob.kube import CRDS, AlreadyExists, Client, Conflict, Resource
from gpujob.local import claim_store

CLAIMS = Resource("v1", "PersistentVolumeClaim", "persistentvolumeclaims")
_NAMESPACES = Resource("v1", "Namespace", "namespaces", namespaced=False)
_SERVICE_ACCOUNTS = Resource("v1", "ServiceAccount", "serviceaccounts")


async def create_namespace(client: Client, name: str) -> None:
    """Create a namespace, and the service account for which its pods would else wait seconds."""
    for resource, called in (_NAMESPACES, name), (_SERVICE_ACCOUNTS, "default"):
        with contextlib.suppress(AlreadyExists):
            await client.create(resource, {"metadata": {"name": called}}, namespace=name)


async def create_claim(client: Client, namespace: str, name: str) -> None:
    """Create a claim unless it exists. It gets the files that earlier clusters left in it."""
    await create_namespace(client, namespace)
    with contextlib.suppress(AlreadyExists):
        await client.create(CLAIMS, claim_store.manifest(namespace, name))


async def install_crd(client: Client) -> None:
    """Create or update the CRD, and return once GpuJobs can be created without delay."""
    definition = crd()
    name = definition["metadata"]["name"]
    try:
        await client.create(CRDS, definition)
    except AlreadyExists:  # From before the cluster stopped, perhaps of an earlier release.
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
