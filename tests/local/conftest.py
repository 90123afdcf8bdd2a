import contextlib
import os

import pytest

from gpujob.kube import PODS, NotFound, Resource, connect
from tests.local.support import Pods

NAMESPACES = Resource("v1", "Namespace", "namespaces", namespaced=False)
SERVICE_ACCOUNTS = Resource("v1", "ServiceAccount", "serviceaccounts")


@pytest.fixture
async def pods(local_cluster):
    """Pods in a fresh namespace of the shared cluster. Those that are left over are killed."""
    async with connect(kubeconfig=local_cluster.kubeconfig) as client:
        pods = Pods(client, f"test-{os.urandom(4).hex()}")
        await client.create(NAMESPACES, {"metadata": {"name": pods.namespace}})
        account = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}}
        await client.apply(
            SERVICE_ACCOUNTS, account, namespace=pods.namespace, field_manager="test"
        )
        yield pods
        for pod in (await client.list(PODS, namespace=pods.namespace)).items:
            with contextlib.suppress(NotFound):
                await pods.delete(pod["metadata"]["name"], grace_seconds=0)
