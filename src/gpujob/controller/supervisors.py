"""Hears what the supervisors of in-place jobs report: from one log for each job, held open."""

import asyncio
import base64
import logging
import time
from collections.abc import Callable, Collection
from contextlib import aclosing, suppress
from dataclasses import replace
from datetime import UTC, datetime

import msgspec

from gpujob.api.facts import supervision
from gpujob.api.facts.privacy import is_log_private
from gpujob.api.job import Job
from gpujob.api.pods.record import Pod, PodReason
from gpujob.inpod.supervisor import protocol
from gpujob.kube import SECRETS, Client, KubeError
from gpujob.kube.log_tails import read_tail
from gpujob.lifecycle.plan import Observed, Supervisors
from gpujob.lifecycle.tracebacks import hides_its_cause
from gpujob.manifests.supervision import key_name, shapes
from gpujob.runtime import Key
from gpujob.runtime.backoff import Backoff

logger = logging.getLogger(__name__)

_LOOK_BACK_LINES = 100  # A report that is missed is repeated.
_LONGEST_LINE = 16 * 1024
_LONGEST_PAUSE_SECONDS = 8
_PREFIX = protocol.PREFIX.encode()
_TAIL_LINES = 1000
_TAIL_PAUSES = (0.01, 0.05, 0.25, 0)  # A report can overtake its pod's last lines.
_MESSAGE_LINES, _MESSAGE_BYTES = 80, 2048  # As much as a kubelet takes from a log.


class _Failure(msgspec.Struct, rename="camel"):
    uid: str
    exit_code: int
    time: int
    reason: str


class _Report(msgspec.Struct):
    attempt: int
    failures: list[_Failure]


class Listener:
    """One job's. Losing it loses nothing: the hub repeats what has not been answered."""

    def __init__(self, client: Client, uid: str, wake: Callable[[], None]) -> None:
        self.uid = uid
        self._log_tails: dict[str, str] = {}  # As `FailureLogs.tails`.
        self._client = client
        self._wake = wake
        self._attempt = -1
        self._begun: int | None = None
        self._failures: dict[str, PodReason] = {}  # In that attempt, by pod UID.
        self._pods: dict[str, Pod] = {}
        self._hub = ""
        self._since: datetime | None = None
        self._task: asyncio.Task[None] | None = None

    def observe(self, job: Job, observed: Observed, now: datetime) -> Observed:
        """Each pod whose command has failed is shown as a failed pod."""
        status, pods = job.stored.status, observed.pods
        if (attempt := status.attempt if status else 0) != self._attempt:
            self._attempt, self._failures, self._log_tails = attempt, {}, {}
        self._job = job
        self._pods = {p.uid: p for p in pods if p.order and p.owner and p.owner.uid == job.uid}
        is_active = not status or status.phase.is_active
        self._listen_to(_hub(job, self._pods.values()) if is_active else None)
        self._since = self._since or now
        return replace(
            observed,
            pods=[self._as_reported(pod) for pod in pods] if self._failures else pods,
            log_tails={**observed.log_tails, **self._log_tails},
            supervisors=Supervisors(shapes(job), self._begun, self._since),
        )

    def stop(self) -> asyncio.Task[None] | None:
        task, self._task, self._hub = self._task, None, ""
        if task:
            task.cancel()
        return task

    def _as_reported(self, pod: Pod) -> Pod:
        failure = self._failures.get(pod.uid)
        if not failure or pod.attempt != self._attempt or not pod.is_busy or pod.told_to_stop:
            return pod
        return pod.parked_with(failure)

    def _listen_to(self, hub: Pod | None) -> None:
        if self._hub != (hub.uid if hub else ""):
            self.stop()
            if hub:
                self._hub, self._task = hub.uid, asyncio.create_task(self._listen(hub))

    async def _listen(self, hub: Pod) -> None:
        backoff, key = Backoff(), b""
        while True:
            opened = time.monotonic()
            try:
                key = key or await self._read_key()
                await self._follow(hub, key)
            except (KubeError, KeyError) as error:
                logger.debug("Cannot read the reports of pod %s: %r", hub.name, error)
            if time.monotonic() - opened > _LONGEST_PAUSE_SECONDS:  # Proxies end long streams.
                backoff = Backoff()
            await asyncio.sleep(min(backoff.next_delay(), _LONGEST_PAUSE_SECONDS))

    async def _read_key(self) -> bytes:
        secret = await self._client.get(SECRETS, key_name(self._job), namespace=self._job.namespace)
        return base64.b64decode(secret["data"][protocol.KEY_FILE])

    async def _follow(self, hub: Pod, key: bytes) -> None:
        chunks = self._client.logs(
            hub.name,
            namespace=hub.namespace,
            container=self._container(hub),
            follow=True,
            tail_lines=_LOOK_BACK_LINES,
        )
        unfinished = b""
        async with aclosing(chunks):
            async for chunk in chunks:
                lines, _, rest = (unfinished + chunk).rpartition(b"\n")
                unfinished = rest[-_LONGEST_LINE:]
                for line in lines.split(b"\n") if _PREFIX in lines else ():
                    if message := protocol.verified(line.decode(errors="replace"), key):
                        with suppress(ValueError, OverflowError, msgspec.ValidationError):
                            await self._hear(msgspec.convert(message, _Report))

    async def _hear(self, report: _Report) -> None:
        if report.attempt > self._attempt:  # The pods were quicker than the job's next pass.
            self._begun = report.attempt
        if report.attempt != self._attempt:
            return
        fresh = [
            (self._pods[failure.uid], failure)
            for failure in report.failures
            if failure.uid in self._pods and failure.uid not in self._failures
        ]
        logs = await asyncio.gather(*(self._last_words(pod, report.attempt) for pod, _ in fresh))
        if report.attempt != self._attempt or not (fresh or self._begun != report.attempt):
            return
        # A pod reports a failure only of an attempt that has begun.
        self._begun = report.attempt
        for (pod, failure), log in zip(fresh, logs, strict=True):
            self._note(pod, failure, log)
        self._wake()

    def _note(self, pod: Pod, failure: _Failure, log: supervision.LastAttempt) -> None:
        container = self._container(pod)
        text = "" if is_log_private(self._job, pod.task) else log.text
        end = "".join(text.splitlines(keepends=True)[-_MESSAGE_LINES:])
        message = str(log.mark.get("message") or end)[-_MESSAGE_BYTES:]
        ended = datetime.fromtimestamp(failure.time, UTC)
        cause = PodReason(failure.reason, message, ended, (failure.exit_code,), container)
        self._failures[pod.uid] = cause
        if text and hides_its_cause(cause):
            self._log_tails[pod.uid] = text

    async def _last_words(self, pod: Pod, attempt: int) -> supervision.LastAttempt:
        for pause in _TAIL_PAUSES:
            tail = await read_tail(
                self._client, pod.namespace, pod.name, self._container(pod), lines=_TAIL_LINES
            )
            log = supervision.last_attempt(tail.text if tail else "")
            if not tail or (log.mark.get("attempt") == attempt and "exitCode" in log.mark):
                break
            await asyncio.sleep(pause)
        return log

    def _container(self, pod: Pod) -> str:
        return self._job.main_container(pod.task)["name"] if pod.task in self._job.tasks else ""


class Listeners:
    def __init__(self, client: Client, wake: Callable[[Key], None]) -> None:
        self._client = client
        self._wake = wake
        self._listeners: dict[Key, Listener] = {}

    def of(self, key: Key, job: Job) -> Listener | None:
        """None for a job that does not restart in place."""
        listener, wanted = self._listeners.get(key), supervision.asks_for_in_place(job)
        if listener and wanted and listener.uid == job.uid:
            return listener
        self.forget(key)
        if wanted:
            self._listeners[key] = Listener(self._client, job.uid, lambda: self._wake(key))
        return self._listeners.get(key)

    def forget(self, key: Key) -> None:
        if listener := self._listeners.pop(key, None):
            listener.stop()

    async def close(self) -> None:
        tasks = [task for listener in self._listeners.values() if (task := listener.stop())]
        await asyncio.gather(*tasks, return_exceptions=True)


def _hub(job: Job, pods: Collection[Pod]) -> Pod | None:
    place = supervision.hub(job)
    return next((p for p in pods if (p.task, p.index) == place and p.is_busy), None)
