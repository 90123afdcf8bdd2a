"""What all pods of the process node share."""

import contextlib
import logging
from dataclasses import dataclass, field
from pathlib import Path

from gpujob.kube import EVENTS, Client, KubeError
from gpujob.local.node.links import Links
from gpujob.local.node.objects import Pod
from gpujob.local.node.runtime import Runtime
from gpujob.local.node.status import now

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Host:
    client: Client
    runtime: Runtime
    workdir: Path
    folder: Path
    links: Links = field(default_factory=Links)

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
