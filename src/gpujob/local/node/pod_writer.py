"""What the node writes to the API about one pod."""

import logging
from collections.abc import Callable

from gpujob.kube import PODS, Conflict, KubeError, NotFound
from gpujob.local.node.changes import ChangeNotifier
from gpujob.local.node.host import Host
from gpujob.local.node.objects import Pod
from gpujob.local.node.status import PodStatus

logger = logging.getLogger(__name__)

_ADDRESS_SECONDS = 0.5


class StatusWriter:
    """Reports a pod's status and deletes it, always by UID, so that no namesake is hit."""

    def __init__(self, host: Host, latest: Callable[[], Pod], changes: ChangeNotifier) -> None:
        self.gone = False  # Set by the worker once the API no longer has the pod.
        self._client, self._links = host.client, host.links
        self._latest = latest
        self._changes = changes

    async def run(self, status: PodStatus | None) -> None:
        """Keep the status current, finish a deletion, and return when the pod has gone."""
        if status:
            await self._report(status)
        await self._changes.until(lambda: self.gone or self._latest().is_leaving)
        await self._delete()
        await self._changes.until(lambda: self.gone)  # A finalizer may keep it.

    async def _report(self, status: PodStatus) -> None:
        """Write each new status, and return once the final one is stored."""
        # Most pods get their address at once, and a status from before that would tell nothing.
        await self._changes.until(lambda: status.address or status.ended, _ADDRESS_SECONDS)
        written = None
        while await self._may_write():
            pod, seen, final = self._latest(), self._changes.count, status.ended
            body = {"metadata": {"uid": pod.uid}, "status": status.to_json(pod.metadata.generation)}
            try:
                if body != written:
                    await self._client.patch(
                        PODS,
                        pod.name,
                        body,
                        namespace=pod.namespace,
                        strategy="strategic",
                        subresource="status",
                    )
            except KubeError as error:
                await self._pause_after(error)
                continue
            if final:
                return
            written = body
            await self._changes.since(seen)

    async def _delete(self) -> None:
        pod = self._latest()
        while await self._may_write():
            try:
                await self._client.delete(
                    PODS, pod.name, namespace=pod.namespace, uid=pod.uid, grace_seconds=0
                )
                return
            except KubeError as error:
                await self._pause_after(error)

    async def _may_write(self) -> bool:
        """Wait while the node is disconnected, and say whether the API still has the pod."""
        await self._links.until_connected(self._latest().spec.node_name)
        return not self.gone

    async def _pause_after(self, error: KubeError) -> None:
        if not isinstance(error, NotFound | Conflict):
            logger.warning("A write to the pod %s failed: %s", self._latest().name, error)
        await self._changes.until(lambda: self.gone, 1)
