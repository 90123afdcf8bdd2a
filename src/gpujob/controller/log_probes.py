"""The two things that the controller reads logs for: hangs, and torchrun's hidden exceptions."""

import asyncio
from collections.abc import Collection
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from gpujob.api.job import Job
from gpujob.api.pod import Pod
from gpujob.api.status import Phase
from gpujob.api.units import parse_duration
from gpujob.kube import Client, KubeError
from gpujob.lifecycle.tracebacks import is_torchrun_summary

_REPLY_SECONDS = 5
_RECHECK = timedelta(seconds=30)
_AT_ONCE = 32
_TAIL_LINES = 400
_TAIL_BYTES = 64 * 1024


@dataclass(slots=True)
class SilenceProbe:
    """Asks for the time of one last line, from the pod that spoke last time.

    So a healthy job costs one request in each `stallTimeout`. Only silence costs one for each pod.
    """

    next_look: datetime | None = None
    stalled: bool = False
    _speaker: str = ""

    async def look(self, client: Client, job: Job, pods: Collection[Pod], now: datetime) -> None:
        status = job.stored.status
        timeout = parse_duration(job.spec.stall_timeout or "0")
        running = [p for p in pods if p.phase == "Running" and not p.deleted] if timeout else []
        if not (running and status and status.phase is Phase.RUNNING and status.running_time):
            self.next_look, self.stalled = None, False
            return
        # The clock starts once the last container has, however long images took to pull.
        start = max(status.running_time, *(pod.running_since or pod.created for pod in running))
        if now < start + timeout:
            self.next_look, self.stalled = start + timeout, False
        elif not self.next_look or self.next_look <= now:
            try:
                last_line = await self._last_line(client, job, running, now - timeout)
            except (KubeError, TimeoutError):
                self.next_look, self.stalled = now + _RECHECK, False  # Unheard is not silent.
                return
            # A job that has said nothing yet may be loading its data, and gets twice as long.
            due = (last_line or start + timeout) + timeout
            self.stalled = due <= now
            self.next_look = now + min(timeout, _RECHECK) if self.stalled else due

    async def _last_line(
        self, client: Client, job: Job, pods: list[Pod], recent: datetime
    ) -> datetime | None:
        """The time of some recent line, or else of the latest of all."""
        pods.sort(key=lambda pod: (pod.name != self._speaker, pod.index))
        heard: list[tuple[datetime, str]] = []
        unheard: BaseException | None = None
        batches = [pods[:1], *(pods[i : i + _AT_ONCE] for i in range(1, len(pods), _AT_ONCE))]
        for batch in batches:
            sources = [(pod, name) for pod in batch for name in _containers(job, pod)]
            probes = (_time_of_last_line(client, pod, name) for pod, name in sources)
            times = await asyncio.gather(*probes, return_exceptions=True)
            for (pod, _), time in zip(sources, times, strict=True):
                if isinstance(time, BaseException):
                    unheard = time
                elif time:
                    heard.append((time, pod.name))
            if heard and max(heard)[0] > recent:
                latest, self._speaker = max(heard)
                return latest
        if unheard:
            raise unheard
        return max(heard)[0] if heard else None


@dataclass(slots=True)
class FailureLogs:
    """More of the log of each pod that torchrun failed, fetched once."""

    tails: dict[str, str] = field(default_factory=dict)

    async def fetch(self, client: Client, job: Job, pods: Collection[Pod]) -> None:
        status = job.stored.status
        if not status or not status.phase.is_active:
            self.tails = {}
            return
        failed = [
            pod
            for pod in pods
            if pod.failure
            and pod.attempt == status.attempt
            and is_torchrun_summary(pod.failure.message)
        ]
        failed.sort(key=lambda pod: pod.ended or pod.created)
        self.tails = {pod.uid: self.tails[pod.uid] for pod in failed if pod.uid in self.tails}
        wanted = [pod for pod in failed[:_AT_ONCE] if pod.uid not in self.tails]
        tails = await asyncio.gather(*(_tail(client, pod) for pod in wanted))
        self.tails.update(zip((pod.uid for pod in wanted), tails, strict=True))


def _containers(job: Job, pod: Pod) -> list[str]:
    task = job.tasks.get(pod.task)
    return [container["name"] for container in task.template["spec"]["containers"]] if task else []


async def _time_of_last_line(client: Client, pod: Pod, container: str) -> datetime | None:
    logs = client.logs(
        pod.name, namespace=pod.namespace, container=container, tail_lines=1, timestamps=True
    )
    line = b""
    async with asyncio.timeout(_REPLY_SECONDS), aclosing(logs) as chunks:
        async for chunk in chunks:
            line += chunk
            if b" " in line:
                break
    with suppress(ValueError):
        return datetime.fromisoformat(line.partition(b" ")[0].decode())
    return None


async def _tail(client: Client, pod: Pod) -> str:
    """Empty if it cannot be had: the termination message then has to do."""
    container = pod.failure.container if pod.failure else None
    logs = client.logs(
        pod.name, namespace=pod.namespace, container=container, tail_lines=_TAIL_LINES
    )
    tail = b""
    try:
        async with asyncio.timeout(_REPLY_SECONDS), aclosing(logs) as chunks:
            async for chunk in chunks:
                tail = (tail + chunk)[-_TAIL_BYTES:]
    except (KubeError, TimeoutError):
        return ""
    return tail.decode(errors="replace")
