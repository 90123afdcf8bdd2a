"""The life of one pod on its node."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Coroutine

from gpujob.kube import KubeError
from gpujob.local import folders
from gpujob.local.messages import notice
from gpujob.local.node.changes import ChangeNotifier
from gpujob.local.node.container import RETRY_SECONDS, Container
from gpujob.local.node.devices import GpuPool
from gpujob.local.node.host import Host
from gpujob.local.node.objects import Pod
from gpujob.local.node.pod_resources import PodResources
from gpujob.local.node.pod_writer import StatusWriter
from gpujob.local.node.runtime import StartError
from gpujob.local.node.sources import Unavailable
from gpujob.local.node.status import PodStatus

logger = logging.getLogger(__name__)

_ENDED = ("Succeeded", "Failed")
_PAST_DEADLINE = "Pod was active on the node longer than the specified deadline"


class PodWorker:
    def __init__(self, pod: Pod, host: Host, pool: GpuPool) -> None:
        self._host = host
        self._pool = pool
        self._resources = resources = PodResources(pod, host, pool)
        self._changes = changes = ChangeNotifier()
        self._writer = StatusWriter(host, lambda: self.pod, changes)
        self._init = [Container(c, resources, changes, init=True) for c in pod.spec.init_containers]
        self._main = [Container(c, resources, changes, init=False) for c in pod.spec.containers]
        self.containers = {each.status.name: each for each in (*self._init, *self._main)}
        self._status = PodStatus(
            [each.status for each in self._init],
            [each.status for each in self._main],
            initialized=not self._init,
        )
        self._began = time.monotonic()
        self._runs: dict[Container, asyncio.Task[None]] = {}
        self._deadline: asyncio.TimerHandle | None = None
        self._killing: asyncio.TimerHandle | None = None  # Set once the pod is to stop.
        self._volumes_stale = False
        self._show_waiting()
        self.update(pod)

    @property
    def pod(self) -> Pod:
        return self._resources.pod

    def update(self, pod: Pod) -> None:
        old, new = self.pod.metadata, pod.metadata
        self._resources.pod = pod
        if old.labels != new.labels or old.annotations != new.annotations:
            self.refresh_volumes()
        if new.deletion_grace_period_seconds is not None:
            self._stop(new.deletion_grace_period_seconds)
        if self._deadline:
            self._deadline.cancel()
        if pod.spec.active_deadline_seconds is not None and not self._killing:
            left = self._began + pod.spec.active_deadline_seconds - time.monotonic()
            loop = asyncio.get_running_loop()
            self._deadline = loop.call_later(left, self._fail, "DeadlineExceeded", _PAST_DEADLINE)
        self._changes.announce()

    def refresh_volumes(self) -> None:
        self._volumes_stale = True
        self._changes.announce()

    def forget(self) -> None:
        """Kill the pod at once, because it has gone from the API, perhaps by force."""
        self._writer.gone = True
        if self._deadline:
            self._deadline.cancel()
        self._stop(0)

    async def run(self) -> None:
        """Return when the pod has gone from the API and from this machine."""
        if self._resources.folder.exists() or self.pod.status.phase in _ENDED:
            await self._outlive_earlier_node()
        else:
            await self._run()
        await asyncio.to_thread(folders.remove, self._resources.folder)

    async def _outlive_earlier_node(self) -> None:
        """Report as lost a pod that an earlier node started, and go on serving its logs."""
        for container in self.containers.values():
            container.recover()
        self._status.failure, self._status.ended = ("NodeLost", "The node restarted"), True
        await self._writer.run(None if self.pod.status.phase in _ENDED else self._status)

    async def _run(self) -> None:
        writing = asyncio.create_task(self._writer.run(self._status))
        # Cancelling these two is safe, because each container runs in a task of its own.
        work = [self._spawn(self._start()), self._spawn(self._keep_volumes_fresh())]
        await self._changes.until(lambda: self._killing)
        for task in work:
            task.cancel()
        await asyncio.wait(work)
        await self._stop_containers()
        self._resources.close()
        self._conclude()
        await asyncio.to_thread(self._resources.remove_installs)
        await writing

    def _spawn(self, work: Coroutine[None, None, None]) -> asyncio.Task[None]:
        """Start a task whose faults fail this pod, and no other."""

        def check(task: asyncio.Task[None]) -> None:
            if not task.cancelled() and (error := task.exception()):
                logger.error("Running the pod %s failed", self.pod.name, exc_info=error)
                self._fail("NodeError", f"The node could not run the pod: {error!r}")
                self._stop(0)

        task = asyncio.create_task(work)
        task.add_done_callback(check)
        return task

    async def _start(self) -> None:
        if self._resources.gpu_count > self._pool.capacity:  # It did not come by the scheduler.
            resource = self._pool.resource
            message = f"Pod was rejected: the node has only {self._pool.capacity} {resource}"
            self._fail(f"OutOf{resource}", message)
            return
        await self._warn_of_unhonoured_fields()
        try:
            await self._open_resources()
        except StartError as error:
            self._fail("StartError", str(error))
            return
        for container in self._init:
            if not await self._initialize(container):
                break
        else:
            self._status.initialized = True
            for container in self._main:
                self._runs[container] = self._spawn(container.run())
            await self._changes.until(lambda: all(each.done for each in self._main))
        self._finish()

    async def _warn_of_unhonoured_fields(self) -> None:
        for path in self.pod.unhonoured:
            notice(f"The local cluster does not honour a pod's `{path}`.")
        if fields := ", ".join(self.pod.unhonoured):
            await self._host.warn(self.pod, "NotHonoured", f"The local cluster ignores {fields}")

    async def _open_resources(self) -> None:
        complaint = ""
        while True:
            try:
                await self._resources.open()
                break
            except (Unavailable, KubeError, OSError) as error:
                if str(error) != complaint:
                    complaint = str(error)
                    self._show_waiting(complaint)
                    step = "CreatePodSandBox" if isinstance(error, OSError) else "Mount"
                    await self._host.warn(self.pod, f"Failed{step}", complaint)
            await asyncio.sleep(RETRY_SECONDS)
        self._status.address = self._resources.address
        self._show_waiting()

    async def _initialize(self, container: Container) -> bool:
        """Run an init container, and say whether the next one may start."""
        status = container.status
        self._runs[container] = self._spawn(container.run())
        await self._changes.until(lambda: container.done or (status.sidecar and status.started))
        return status.sidecar or status.succeeded

    async def _keep_volumes_fresh(self) -> None:
        while True:
            await self._changes.until(lambda: self._volumes_stale and self._status.address)
            self._volumes_stale = False
            # As on a cluster, a volume whose source has gone keeps its files.
            with contextlib.suppress(Unavailable, KubeError):
                await self._resources.sync_volumes()

    def _fail(self, reason: str, message: str) -> None:
        if not self._killing:
            self._status.failure = reason, message
            self._finish()

    def _finish(self) -> None:
        if not self._killing:
            self._stop(self.pod.spec.termination_grace_period_seconds)

    def _stop(self, grace: int) -> None:
        """Begin to stop the pod. A later call can bring the kill closer, but not put it off."""
        loop = asyncio.get_running_loop()
        when = loop.time() + grace
        if self._killing:
            when = min(when, self._killing.when())
            self._killing.cancel()
        self._killing = loop.call_at(when, self._kill)
        self._changes.announce()

    def _kill(self) -> None:
        for container in self.containers.values():
            container.kill()

    async def _stop_containers(self) -> None:
        """Stop the containers. Sidecars go last, in reverse order, to serve the others."""
        sidecars = [each for each in self._runs if each.status.sidecar]
        others = [each for each in self._runs if not each.status.sidecar]
        for group in others, *([each] for each in reversed(sidecars)):
            for container in group:
                container.stop()
            await asyncio.gather(*(self._runs[each] for each in group), return_exceptions=True)

    def _show_waiting(self, message: str = "") -> None:
        for container in self.containers.values():
            container.status.wait("PodInitializing" if self._init else "ContainerCreating", message)
        self._changes.announce()

    def _conclude(self) -> None:
        for container in self.containers.values():
            its_turn = container in self._runs or self._status.initialized
            if its_turn and container.status.waiting_reason:
                container.status.give_up()
        self._status.ended = True
        self._changes.announce()
