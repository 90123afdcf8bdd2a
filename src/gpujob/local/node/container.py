"""One container of a pod: its runs, its restarts and its end."""

import asyncio
import time
from pathlib import Path

from gpujob.kube import KubeError
from gpujob.local import folders
from gpujob.local.node.changes import ChangeNotifier
from gpujob.local.node.logs import Log
from gpujob.local.node.objects import ContainerSpec, Probe
from gpujob.local.node.pod_resources import PodResources
from gpujob.local.node.probes import Prober
from gpujob.local.node.runtime import ContainerProcess, Start, StartError
from gpujob.local.node.sources import Unavailable
from gpujob.local.node.status import ContainerStatus, now

RETRY_SECONDS = 0.5  # For something missing, such as a ConfigMap.

# A kubelet's figures.
_FIRST_BACKOFF, _LONGEST_BACKOFF, _BACKOFF_RESET = 10, 300, 600
_MESSAGE_BYTES = 4096


class Container:
    def __init__(
        self, spec: ContainerSpec, resources: PodResources, changes: ChangeNotifier, *, init: bool
    ) -> None:
        sidecar = init and spec.restart_policy == "Always"
        self.status = ContainerStatus(spec.name, spec.image, sidecar)
        self.done = False  # It will not run again.
        self._spec = spec
        self._resources = resources
        self._changes = changes
        self._policy = spec.restart_policy or resources.pod.spec.restart_policy
        self._one_off = init and not sidecar
        self._logs: list[Log] = []  # Of the last two runs.
        self._process: ContainerProcess | None = None
        self._running = False
        self._stopping = False

    @property
    def process(self) -> ContainerProcess | None:
        """The present run, once its command has started."""
        return self._process if self._running else None

    @property
    def log(self) -> Log | None:
        return self._logs[-1] if self._logs else None

    @property
    def previous_log(self) -> Log | None:
        """The log of the run that `lastState` describes."""
        if not self.status.last_state:
            return None
        return self._logs[-1] if self.status.waiting_reason else self._logs[0]

    def recover(self) -> None:
        """After a restart of the node, mark the last run as over and open its log again."""
        runs = self._folder(0).parent.glob("*/log")
        if last := max(runs, key=lambda log: log.stat().st_mtime_ns, default=None):
            self._logs = [Log(last, earlier=True)]
        self.status.end(255, "Unknown", "", None)  # As containerd says after a reboot.

    def stop(self) -> None:
        """Ask the command to end, and start it no more."""
        self._stopping = True
        self._changes.announce()

    def kill(self) -> None:
        self.stop()
        if self._process:
            self._process.kill()

    async def run(self) -> None:
        backoff = 0
        while not self._stopping:
            began = time.monotonic()
            await self._run_once()
            if self._stopping or not self._restarts():
                break
            if time.monotonic() - began > _BACKOFF_RESET:
                backoff = 0
            if backoff:
                message = f"back-off {backoff}s restarting failed container={self._spec.name}"
                self.status.wait("CrashLoopBackOff", message)
            self._changes.announce()
            await self._changes.until(lambda: self._stopping, backoff)
            backoff = min(backoff * 2 or _FIRST_BACKOFF, _LONGEST_BACKOFF)
        self.status.ready = self._one_off and self.status.succeeded
        self.done = True
        self._changes.announce()

    def _restarts(self) -> bool:
        if self.status.succeeded:
            return self._policy == "Always" and not self._one_off
        return self._policy != "Never"

    async def _run_once(self) -> None:
        number = self.status.restart_count + self.status.has_run
        folder = self._folder(number)
        folder.mkdir(parents=True, exist_ok=True)
        log, started_at = Log(folder / "log"), now()
        try:
            start = await self._prepare(folder)
            if start is None:
                return
            started_at = now()
            code = await self._execute(start, log, number, started_at)
            reason, message = "Error" if code else "Completed", self._message(folder, log, code)
        except StartError as error:
            code, reason, message = 128, "StartError", str(error)
        finally:
            log.close()
        self._count_run(number, log)
        self.status.end(code, reason, message, started_at)

    async def _prepare(self, folder: Path) -> Start | None:
        while not self._stopping:
            try:
                start = await self._resources.prepare(self._spec, folder)
                return None if self._stopping else start
            except (Unavailable, KubeError, OSError) as error:
                self.status.wait("CreateContainerConfigError", str(error))
                self._changes.announce()
            await self._changes.until(lambda: self._stopping, RETRY_SECONDS)
        return None

    async def _execute(self, start: Start, log: Log, number: int, started_at: str) -> int:
        process = self._process = start(log)
        if not await process.started():
            return await process.wait()
        self._count_run(number, log)
        self.status.run(started_at)
        self._running = True
        watching = asyncio.create_task(self._watch(process))
        try:
            return await process.wait()
        finally:
            self._running = False
            watching.cancel()
            await asyncio.wait([watching])

    def _count_run(self, number: int, log: Log) -> None:
        if log is not self.log:
            self._logs = [*self._logs[-1:], log]
            self.status.restart_count = number
            self.status.container_id = (
                f"process://{self._resources.pod.uid}-{self._spec.name}-{number}"
            )
            folders.remove(self._folder(number - 2))

    async def _watch(self, process: ContainerProcess) -> None:
        """Probe the run, and end it when the pod stops or a probe gives up on it."""
        prober = Prober(self._spec, process, self._resources.address)
        unhealthy = False

        async def check_health() -> None:
            nonlocal unhealthy
            startup = self._spec.startup_probe
            if not startup or await anext(prober.verdicts(startup)):
                self.status.started = True
                probes.create_task(self._check_readiness(prober))
                await _first_failure(prober, self._spec.liveness_probe)
            unhealthy = True
            self._changes.announce()

        async with asyncio.TaskGroup() as probes:
            probes.create_task(check_health())
            self._changes.announce()
            await self._changes.until(lambda: self._stopping or unhealthy)
            grace = self._resources.pod.spec.termination_grace_period_seconds
            if unhealthy:  # Otherwise the pod keeps the time, as a deletion may set its own.
                asyncio.get_running_loop().call_later(grace, process.kill)
            if self._spec.lifecycle.pre_stop:
                await prober.attempt(self._spec.lifecycle.pre_stop)
            process.terminate()

    async def _check_readiness(self, prober: Prober) -> None:
        probe = self._spec.readiness_probe
        self.status.ready = probe is None and not self._one_off
        self._changes.announce()
        if probe:
            async for passed in prober.verdicts(probe, eager=True):
                self.status.ready = passed
                self._changes.announce()

    def _message(self, folder: Path, log: Log, code: int) -> str:
        written = (folder / "termination-log").read_bytes()[-_MESSAGE_BYTES:]
        if code and not written and self._spec.termination_message_policy != "File":
            return log.last_lines()
        return written.decode(errors="replace")

    def _folder(self, run: int) -> Path:
        return self._resources.folder / "containers" / self._spec.name / str(run)


async def _first_failure(prober: Prober, probe: Probe | None) -> None:
    if probe is None:
        await asyncio.Event().wait()
        return
    async for passed in prober.verdicts(probe):
        if not passed:
            return
