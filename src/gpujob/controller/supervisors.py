"""Adds what the supervisors of a job that restarts in place report to what a pass observes."""

import asyncio
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import NamedTuple

from msgspec import structs

from gpujob.api.facts import supervision
from gpujob.api.facts.privacy import is_log_private
from gpujob.api.job import Job
from gpujob.api.pods.record import Pod, PodReason
from gpujob.api.progress.lines import shows_a_step
from gpujob.api.types.recovery import InPlace
from gpujob.api.types.uploads import failed_step
from gpujob.controller.clock import Clock
from gpujob.controller.heartbeat_watch import HeartbeatWatch, main_container_name
from gpujob.controller.hub_connection import CommandFailure, Reports
from gpujob.controller.snapshot_sender import SnapshotSender
from gpujob.kube import Client
from gpujob.kube.log_tails import read_tail
from gpujob.lifecycle.plan import Observed, Supervisors
from gpujob.lifecycle.tracebacks import hides_its_cause
from gpujob.manifests.supervision import pod_hashes
from gpujob.runtime import Key

_LOGS_IN_A_PASS = 32
_TAIL_LINES = 1000
_TAIL_PAUSES = (0.01, 0.05, 0.25, 0)  # A report can overtake its pod's last lines.
_MESSAGE_LINES, _MESSAGE_BYTES = 80, 2048  # As much as a kubelet takes from a log.


class _Explained(NamedTuple):
    """A reported failure, with the end of its pod's log."""

    reason: PodReason
    log_tail: str
    """More of the log, if the reason's message hides the cause."""


class Listener:
    """Listens to one job's supervisors. Losing it loses nothing, since the hub can say it again."""

    def __init__(self, client: Client, clock: Clock, uid: str, wake: Callable[[], None]) -> None:
        self.uid = uid
        self._client = client
        self._clock = clock
        self._wake = wake
        self._reports = Reports()
        self._watch = HeartbeatWatch(client, clock, self._reports, wake)
        self._sender = SnapshotSender(client)
        self._pod_uids: set[str] = set()
        self._explained: dict[tuple[str, int], _Explained] = {}  # By pod UID and attempt.

    async def observe(self, job: Job, observed: Observed) -> Observed:
        """Show failed commands as failed pods and lost pods as disrupted, and add `supervisors`."""
        status = job.stored.status
        attempt, keeps_pods = (status.attempt, status.phase.keeps_pods) if status else (0, True)
        pods = {p.uid: p for p in observed.pods if p.order and p.owner and p.owner.uid == job.uid}
        in_place = (status and status.in_place) or InPlace()
        gone = self._drop_all_but(pods.keys())
        for uid in pods.keys() & in_place.lost:
            self._reports.fenced.setdefault(uid, self._clock())
        self._watch.follow(job, in_place, pods.values() if keeps_pods else (), gone)
        await self._watch.fence_silent_pods()
        hub, member, is_current = self._watch.hub, self._watch.member, False
        # Catch up with the hub before deciding. After a pause, the controller may see a later event
        # before it has read an earlier crash.
        if hub and hub.pod.uid not in self._reports.fenced and _may_decide_something(job, observed):
            is_current = await hub.catch_up()
            if not is_current:  # Once another pod is the hub, nobody could confirm this one's loss.
                await self._watch.fence_silent_pods()
        self._sender.follow(hub, job.spec.code)
        await self._explain_failures(job, pods, attempt)
        supervisors = Supervisors(
            pod_hashes=pod_hashes(job),
            begun=self._reports.begun,
            is_current=is_current,
            listening_since=hub.listening_since if hub else None,
            first_answer=hub.first_answer if hub else None,
            joined=hub.joined if hub else None,
            obstacle=hub.obstacle if hub else None,
            heard_member=member.pod.uid if member and not member.is_failing else "",
        )
        has_stepped = observed.has_stepped or (
            observed.stalled and await self._has_logged_a_step(job, pods.values())
        )
        reports = self._reports
        has_news = self._explained or reports.survivors or reports.fenced or job.asks_to_move_ranks
        tails = {uid: e.log_tail for (uid, _), e in self._explained.items() if e.log_tail}
        return replace(
            observed,
            pods=[self._as_reported(pod) for pod in observed.pods] if has_news else observed.pods,
            log_tails={**observed.log_tails, **tails},
            supervisors=supervisors,
            has_stepped=has_stepped,
        )

    def stop(self) -> list[asyncio.Task[None]]:
        """Hang up, and return the tasks that are ending."""
        return [*self._watch.stop(), *self._sender.stop()]

    def _drop_all_but(self, uids: Collection[str]) -> set[str]:
        """Drop what is known of the pods that have gone, and return their UIDs.

        A failure of a pod not yet seen has to stay. A fenced pod is older than any cache.
        """
        gone = self._pod_uids.union(self._reports.fenced).difference(uids)
        for uid in gone:
            self._reports.drop(uid)
        self._pod_uids = set(uids)
        return gone

    def _as_reported(self, pod: Pod) -> Pod:
        if pod.spare and pod.uid in self._reports.warm:
            pod = structs.replace(pod, is_warm=True)
        if pod.uid in self._reports.stopped:
            pod = structs.replace(pod, has_signed_off=True)
        if survivor := self._reports.survivors.get(pod.uid):
            pod = structs.replace(pod, survivor=survivor)
        if (since := self._reports.fenced.get(pod.uid)) and not pod.has_ended:
            return pod.as_lost(since.replace(microsecond=0))
        explained = self._explained.get((pod.uid, pod.attempt))
        if explained and pod.is_busy and not pod.told_to_stop:
            return pod.with_failed_command(explained.reason)
        return pod

    async def _explain_failures(self, job: Job, pods: dict[str, Pod], attempt: int) -> None:
        """Read the logs of this attempt's failed pods, earliest first, and only so many a pass."""
        failures = self._reports.failures if self._reports.begun == attempt else {}
        known = {key: e for key, e in self._explained.items() if key[0] in failures}
        self._explained = known = {key: e for key, e in known.items() if key[1] == attempt}
        fresh = [f for uid, f in failures.items() if uid in pods and (uid, attempt) not in known]
        if len(fresh) > _LOGS_IN_A_PASS:
            self._wake()

        async def explain(failure: CommandFailure) -> None:
            known[failure.uid, attempt] = await self._explain(
                job, pods[failure.uid], failure, attempt
            )

        await asyncio.gather(*map(explain, fresh[:_LOGS_IN_A_PASS]))

    async def _explain(
        self, job: Job, pod: Pod, failure: CommandFailure, attempt: int
    ) -> _Explained:
        """What a kubelet would have said of the container, had it ended with the command."""
        for pause in _TAIL_PAUSES:
            log = await self._last_attempt(job, pod)
            if not log or (log.mark.get("attempt") == attempt and "exitCode" in log.mark):
                break
            await asyncio.sleep(pause)
        text = log.text if log and not is_log_private(job, pod.task) else ""
        end = "".join(text.splitlines(keepends=True)[-_MESSAGE_LINES:])
        message = str((log and log.mark.get("message")) or end)[-_MESSAGE_BYTES:]
        ended = self._clock()
        with suppress(ValueError, OverflowError, OSError):
            ended = datetime.fromtimestamp(failure.time, UTC)
        codes, container = (failure.exit_code,), main_container_name(job, pod)
        step = failed_step(log.text) if log else None
        reason = PodReason(step or failure.reason, message, ended, codes, container)
        return _Explained(reason, text if hides_its_cause(reason) else "")

    async def _has_logged_a_step(self, job: Job, pods: Collection[Pod]) -> bool:
        """Whether the first or the last pod, one of which usually logs, has logged a step."""
        by_place = sorted(pods, key=lambda pod: (pod.task != supervision.hub(job)[0], pod.index))
        logs = [await self._last_attempt(job, pod) for pod in (*by_place[:1], *by_place[1:][-1:])]
        return any(shows_a_step(line) for log in logs if log for line in log.text.splitlines())

    async def _last_attempt(self, job: Job, pod: Pod) -> supervision.LastAttempt | None:
        """The end of a pod's log, if it can be read."""
        container = main_container_name(job, pod)
        tail = await read_tail(self._client, pod.namespace, pod.name, container, lines=_TAIL_LINES)
        return supervision.last_attempt(tail.text) if tail else None


class Listeners:
    """Keeps a listener for each job that restarts in place."""

    def __init__(self, client: Client, clock: Clock, wake: Callable[[Key], None]) -> None:
        self._client = client
        self._clock = clock
        self._wake = wake
        self._listeners: dict[Key, Listener] = {}

    def of(self, key: Key, job: Job) -> Listener | None:
        """The job's listener, or None if it does not restart in place."""
        listener, wanted = self._listeners.get(key), supervision.asks_for_in_place(job)
        if listener and wanted and listener.uid == job.uid:
            return listener
        self.forget(key)
        if wanted:
            listener = Listener(self._client, self._clock, job.uid, lambda: self._wake(key))
            self._listeners[key] = listener
        return self._listeners.get(key)

    def forget(self, key: Key) -> None:
        if listener := self._listeners.pop(key, None):
            listener.stop()

    async def close(self) -> None:
        tasks = [task for listener in self._listeners.values() for task in listener.stop()]
        await asyncio.gather(*tasks, return_exceptions=True)


def _may_decide_something(job: Job, observed: Observed) -> bool:
    """Whether the pass may come to a verdict that an unread report would change."""
    status = job.stored.status
    if not status:
        return False
    return bool(
        (status.in_place and status.in_place.gathering)
        or observed.stalled
        or job.spec.active_deadline_seconds
        or job.stored.metadata.generation != status.observed_generation
        or len(observed.pods) < job.replicas
        or any(p.has_ended or p.failure or p.disruption or p.deleted for p in observed.pods)
    )
