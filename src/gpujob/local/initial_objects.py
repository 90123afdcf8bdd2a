"""The objects that a new cluster needs before it can take a job."""

import asyncio
import contextlib

from gpujob.kube import AlreadyExists, Client, KubeError, NotFound, Resource
from gpujob.kube.resources import NAMESPACES, VOLUME_CLAIMS
from gpujob.local import claim_store
from gpujob.local.draining import GPUJOBS

SERVICE_ACCOUNTS = Resource("v1", "ServiceAccount", "serviceaccounts")


async def create_namespace(client: Client, name: str) -> None:
    """Create a namespace, and the service account for which its pods would else wait seconds."""
    for resource, called in (NAMESPACES, name), (SERVICE_ACCOUNTS, "default"):
        with contextlib.suppress(AlreadyExists):
            await client.create(resource, {"metadata": {"name": called}}, namespace=name)


async def create_claim(client: Client, namespace: str, name: str) -> None:
    """Create a claim unless it exists. It gets the files that earlier clusters left in it."""
    await create_namespace(client, namespace)
    with contextlib.suppress(AlreadyExists):
        await client.create(VOLUME_CLAIMS, claim_store.manifest(namespace, name))


async def have_rules_compiled(client: Client) -> None:
    """Send the first request for GpuJobs, which is slow, while the API server is still starting."""
    with contextlib.suppress(KubeError):
        await wait_for_crd(client)


async def wait_for_crd(client: Client) -> None:
    """Return once the API server has noticed the stored CRD, and serves GpuJobs."""
    while True:
        with contextlib.suppress(NotFound):
            await client.list(GPUJOBS, field_selector="metadata.name=none")
            return
        await asyncio.sleep(0.02)
