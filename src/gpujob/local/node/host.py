"""What all pods share."""

import contextlib
import logging
from dataclasses import dataclass, field
from pathlib import Path

from gpujob.kube import EVENTS, Client, KubeError
from gpujob.local import messages
from gpujob.local.node.mount_points import MountPoints
from gpujob.local.node.network import Network
from gpujob.local.node.objects import Pod
from gpujob.local.node.status import now

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Host:
    client: Client
    network: Network
    bwrap: Path
    workdir: Path
    folder: Path
    mount_points: MountPoints = field(default_factory=MountPoints)
    _said: set[str] = field(default_factory=set)

    def notice(self, text: str) -> None:
        """Tell the user, once."""
        if text not in self._said:
            self._said.add(text)
            messages.report(messages.Notice(text))

    async def warn(self, pod: Pod, reason: str, message: str) -> None:
        """Leave an Event on the pod, for `kubectl describe`."""
        logger.warning("%s/%s: %s", pod.namespace, pod.name, message)
        subject = {"kind": "Pod", "namespace": pod.namespace, "name": pod.name, "uid": pod.uid}
        event = {
            "metadata": {"generateName": f"{pod.name}-"},
            "involvedObject": {"apiVersion": "v1", **subject},
            "source": {"component": "kubelet", "host": pod.spec.node_name},
            "type": "Warning",
            "reason": reason,
            "message": message,
            "firstTimestamp": now(),
            "lastTimestamp": now(),
            "count": 1,
        }
        with contextlib.suppress(KubeError):  # Events are a courtesy, as they are for a kubelet.
            await self.client.create(EVENTS, event, namespace=pod.namespace)
