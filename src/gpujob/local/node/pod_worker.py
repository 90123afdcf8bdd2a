"""The life of one pod on its node."""

import asyncio
import contextlib
import logging
import time

from gpujob.kube import PODS, Conflict, KubeError, NotFound
from gpujob.local import folders
from gpujob.local.node.changes import Changes
from gpujob.local.node.container import RETRY_SECONDS, Container
from gpujob.local.node.devices import GPU_RESOURCE, GpuPool
from gpujob.local.node.host import Host
from gpujob.local.node.objects import Pod
from gpujob.local.node.pod_sandbox import PodSandbox
from gpujob.local.node.sources import Unavailable
from gpujob.local.node.status import PodStatus

logger = logging.getLogger(__name__)

_DEADLINE = "DeadlineExceeded", "Pod was active on the node longer than the specified deadline"


class PodWorker:
    def __init__(self, pod: Pod, host: Host, pool: GpuPool) -> None:
        self._host = host
        self._pool = pool
        self._sandbox = sandbox = PodSandbox(pod, host, pool)
        self._changes = changes = Changes()
        self._init = [Container(c, sandbox, changes, init=True) for c in pod.spec.init_containers]
        self._main = [Container(c, sandbox, changes, init=False) for c in pod.spec.containers]
        self.containers = {each.status.name: each for each in (*self._init, *self._main)}
        self._status = PodStatus(
            [each.status for each in self._init],
            [each.status for each in self._main],
            initialized=not self._init,
        )
        self._began = time.monotonic()
        self._runs: dict[Container, asyncio.Task[None]] = {}
        self._timers: list[asyncio.TimerHandle] = []
        self._stopping = False
        self._gone = False  # From the API.
        self._volumes_stale = False
        self._wait_all()
        self.update(pod)

    @property
    def pod(self) -> Pod:
        return self._sandbox.pod

    def update(self, pod: Pod) -> None:
        old, self._sandbox.pod = self._sandbox.pod, pod
        if (old.metadata.labels, old.metadata.annotations) != (
            pod.metadata.labels,
            pod.metadata.annotations,
        ):
            self.refresh_volumes()
        if (grace := pod.metadata.deletion_grace_period_seconds) is not None:
            self._stop(grace)
        elif (deadline := pod.spec.active_deadline_seconds) is not None:
            # A deadline can only move closer, so earlier timers do no harm.
            left = self._began + deadline - time.monotonic()
            self._timers.append(asyncio.get_running_loop().call_later(left, self._fail, _DEADLINE))
        self._changes.announce()

    def refresh_volumes(self) -> None:
        self._volumes_stale = True
        self._changes.announce()

    def forget(self) -> None:
        """The pod has gone from the API, perhaps by force."""
        self._gone = True
        self._stop(0)

    async def run(self) -> None:
        """Return when the pod has gone from the API and from this machine."""
        reporting = asyncio.create_task(self._report())
        try:
            await self._live()
        except Exception as error:  # A fault with one pod must not bring down the others.
            logger.exception("Running %s failed", self.pod.name)
            self._status.failure = "NodeError", f"The node could not run the pod: {error!r}"
        await self._stop_containers()
        self._sandbox.close()
        self._conclude()
        await reporting
        await self._delete_when_asked()
        for timer in self._timers:
            timer.cancel()
        await asyncio.to_thread(folders.remove, self._sandbox.folder)

    async def _live(self) -> None:
        """Return when the containers have finished, or the pod is to stop."""
        if self._sandbox.gpu_count > self._pool.capacity:  # It did not come by the scheduler.
            message = f"Pod was rejected: the node has only {self._pool.capacity} {GPU_RESOURCE}"
            self._fail((f"OutOf{GPU_RESOURCE}", message))
        async with asyncio.TaskGroup() as tasks:
            work = [tasks.create_task(self._start()), tasks.create_task(self._refresh())]
            await self._changes.until(lambda: self._stopping)
            for task in work:
                task.cancel()

    async def _start(self) -> None:
        await self._warn_of_unhonoured_fields()
        await self._open_sandbox()
        if await self._initialize():
            self._status.initialized = True
            for container in self._main:
                self._launch(container)
            await self._changes.until(lambda: all(each.done for each in self._main))
        self._stop(self.pod.spec.termination_grace_period_seconds)

    async def _warn_of_unhonoured_fields(self) -> None:
        for path in self.pod.unhonoured:
            self._host.notice(f"The local cluster does not honour a pod's `{path}`.")
        if fields := ", ".join(self.pod.unhonoured):
            await self._host.warn(self.pod, "NotHonoured", f"The local cluster ignores {fields}")

    async def _open_sandbox(self) -> None:
        complaint = ""
        while True:
            try:
                await self._sandbox.open()
                break
            except (Unavailable, KubeError, OSError) as error:
                if complaint != (complaint := str(error)):
                    self._wait_all(complaint)
                    reason = (
                        "FailedCreatePodSandBox" if isinstance(error, OSError) else "FailedMount"
                    )
                    await self._host.warn(self.pod, reason, complaint)
            await asyncio.sleep(RETRY_SECONDS)
        self._status.address = self._sandbox.network.address
        self._wait_all()

    async def _initialize(self) -> bool:
        for container in self._init:
            self._launch(container)
            await self._changes.until(
                lambda c=container: c.done or (c.status.sidecar and c.status.started)  # type: ignore[misc]
            )
            if not (container.status.sidecar or container.status.succeeded):
                return False
        return True

    def _launch(self, container: Container) -> None:
        self._runs[container] = asyncio.create_task(self._run_container(container))

    async def _run_container(self, container: Container) -> None:
        try:
            await container.run()
        except Exception as error:
            logger.exception("Running a container of %s failed", self.pod.name)
            container.kill()
            self._fail(("NodeError", f"The node could not run the pod: {error!r}"))

    async def _refresh(self) -> None:
        while True:
            await self._changes.until(lambda: self._volumes_stale and self._status.address)
            self._volumes_stale = False
            # As on a cluster, a volume whose source has gone keeps its files.
            with contextlib.suppress(Unavailable, KubeError):
                await self._sandbox.volumes.sync(self.pod)

    def _fail(self, failure: tuple[str, str]) -> None:
        if not self._stopping:
            self._status.failure = failure
            self._stop(self.pod.spec.termination_grace_period_seconds)

    def _stop(self, grace: int) -> None:
        self._stopping = True
        loop = asyncio.get_running_loop()
        self._timers += [loop.call_later(grace, each.kill) for each in self.containers.values()]
        self._changes.announce()

    async def _stop_containers(self) -> None:
        """Sidecars go last, in reverse order, so that they serve the others to the end."""
        self._stop(
            self.pod.metadata.deletion_grace_period_seconds
            or self.pod.spec.termination_grace_period_seconds
        )
        sidecars = [each for each in self._runs if each.status.sidecar]
        others = [each for each in self._runs if not each.status.sidecar]
        for group in others, *([each] for each in reversed(sidecars)):
            for container in group:
                container.stop()
            await asyncio.gather(*(self._runs[container] for container in group))

    def _wait_all(self, message: str = "") -> None:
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

    async def _report(self) -> None:
        """Write each new status, and return once the final one is stored."""
        written = None
        while not self._gone:
            seen, final = self._changes.count, self._status.ended
            status = self._status.to_json(self.pod.metadata.generation)
            try:
                if status != written:
                    await self._host.client.patch(
                        PODS,
                        self.pod.name,
                        # The UID keeps this from a newer pod of the same name.
                        {"metadata": {"uid": self.pod.uid}, "status": status},
                        namespace=self.pod.namespace,
                        strategy="strategic",
                        subresource="status",
                    )
            except KubeError as error:
                await self._pause_after(error)
                continue
            if final:
                return
            written = status
            await self._changes.since(seen)

    async def _delete_when_asked(self) -> None:
        await self._changes.until(
            lambda: self._gone or self.pod.metadata.deletion_grace_period_seconds is not None
        )
        while not self._gone:
            pod = self.pod
            try:
                await self._host.client.delete(
                    PODS, pod.name, namespace=pod.namespace, uid=pod.uid, grace_seconds=0
                )
            except KubeError as error:
                await self._pause_after(error)
            else:
                await self._changes.until(lambda: self._gone)  # A finalizer may keep it.

    async def _pause_after(self, error: KubeError) -> None:
        if not isinstance(error, NotFound | Conflict):
            logger.warning("A write to the pod %s failed: %s", self.pod.name, error)
        await self._changes.until(lambda: self._gone, 1)
