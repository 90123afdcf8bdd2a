"""A Node object, and the lease that tells the control plane that it lives."""

import asyncio
import logging
import os
from datetime import UTC, datetime
from typing import NoReturn

from gpujob.kube import NODES, AlreadyExists, Client, KubeError
from gpujob.local.node.devices import GpuPool
from gpujob.local.node.links import Links
from gpujob.local.node.status import now
from gpujob.local.pki import LOOPBACK
from gpujob.local.programs import KUBERNETES_VERSION
from gpujob.runtime.lease import LEASES

logger = logging.getLogger(__name__)

_MANAGER = "gpujob-local-node"
_RENEW_SECONDS, _LEASE_SECONDS = 10, 40

# Made up, so that a manifest written for a large machine runs. Only GPUs are counted for real.
_CAPACITY = {
    "cpu": "1M",
    "memory": "1Pi",
    "ephemeral-storage": "1Pi",
    "hugepages-1Gi": "1Pi",
    "hugepages-2Mi": "1Pi",
    "pods": "1000",
}


class Registration:
    def __init__(self, client: Client, name: str, pool: GpuPool, log_port: int) -> None:
        self._client = client
        self._name = name
        machine = os.uname().machine
        architecture = {"x86_64": "amd64", "aarch64": "arm64"}.get(machine, machine)
        labels = {"hostname": name, "os": "linux", "arch": architecture}
        capacity = {**_CAPACITY, pool.resource: str(pool.capacity)}
        ready = {"type": "Ready", "status": "True", "reason": "KubeletReady", "message": ""}
        self._node = {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {
                "name": name,
                "labels": {f"kubernetes.io/{key}": value for key, value in labels.items()},
            },
            "status": {
                "capacity": capacity,
                "allocatable": capacity,
                "conditions": [{**ready, "lastHeartbeatTime": now(), "lastTransitionTime": now()}],
                "addresses": [{"type": "InternalIP", "address": LOOPBACK}],
                "daemonEndpoints": {"kubeletEndpoint": {"Port": log_port}},
                "nodeInfo": {
                    "architecture": architecture,
                    "operatingSystem": "linux",
                    "kernelVersion": os.uname().release,
                    "kubeletVersion": f"v{KUBERNETES_VERSION}.0+gpujob",
                    "containerRuntimeVersion": "process://",
                },
            },
        }

    async def register(self) -> None:
        try:
            await self._client.create(NODES, self._node, field_manager=_MANAGER)
        except AlreadyExists:  # The node has restarted, and serves on another port.
            await self._renew()

    async def keep_alive(self, links: Links) -> NoReturn:
        while True:
            await links.until_connected(self._name)
            try:
                await self._renew()
            except KubeError as error:
                logger.warning("The heartbeat of %s failed: %s", self._name, error)
            await asyncio.sleep(_RENEW_SECONDS)

    async def _renew(self) -> None:
        lease = {
            "apiVersion": LEASES.api_version,
            "kind": LEASES.kind,
            "metadata": {"name": self._name, "namespace": "kube-node-lease"},
            "spec": {
                "holderIdentity": self._name,
                "leaseDurationSeconds": _LEASE_SECONDS,
                "renewTime": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}",
            },
        }
        await self._client.apply(LEASES, lease, field_manager=_MANAGER, force=True)
        # Write the node's status again. That changes nothing, unless a stall has got the node
        # marked as lost.
        await self._client.apply(
            NODES, self._node, field_manager=_MANAGER, force=True, subresource="status"
        )
