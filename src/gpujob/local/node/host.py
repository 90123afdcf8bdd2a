"""What all pods share, such as the mount points that are made on the host."""

import contextlib
import fcntl
import logging
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from gpujob.kube import EVENTS, Client, KubeError
from gpujob.local import folders, messages
from gpujob.local.node.links import Links
from gpujob.local.node.objects import Pod
from gpujob.local.node.sandbox.network import Network
from gpujob.local.node.status import now

logger = logging.getLogger(__name__)


class MountPoints:
    """Makes mount points on the host, and removes each once no pod uses it.

    Removing one undoes the mounts on it in every container. So each pod holds a shared lock on
    those that it uses, which other clusters see too.
    """

    def __init__(self) -> None:
        self._made: set[Path] = set()

    @contextlib.contextmanager
    def using(self, path: Path, *, is_folder: bool) -> Iterator[None]:
        """Make the mount point if it is missing, and keep it until the block ends."""
        self._made |= {step for step in (path, *path.parents) if not step.exists()}
        try:
            with contextlib.ExitStack() as lock:
                if not path.exists():
                    (path if is_folder else path.parent).mkdir(0o755, parents=True, exist_ok=True)
                    path.touch()
                # One that cannot be locked is not one that a cluster made.
                with contextlib.suppress(OSError):
                    opened = lock.enter_context(folders.opened(path))
                    fcntl.flock(opened, fcntl.LOCK_SH | fcntl.LOCK_NB)
                yield
        finally:
            for step in (path, *path.parents):
                if step in self._made:
                    self._remove_if_unused(step)

    def _remove_if_unused(self, path: Path) -> None:
        """Remove it, unless another pod has it locked or something was written there."""
        with contextlib.suppress(OSError), folders.opened(path) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if path.is_dir():
                path.rmdir()
            elif path.stat().st_size == 0:
                path.unlink()
            self._made.remove(path)


@dataclass(frozen=True)
class Host:
    client: Client
    network: Network
    bwrap: Path
    workdir: Path
    folder: Path
    mount_points: MountPoints = field(default_factory=MountPoints)
    links: Links = field(default_factory=Links)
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
