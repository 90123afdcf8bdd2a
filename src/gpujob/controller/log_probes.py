"""The two things that the controller reads logs for: silence, and the causes of crashes."""

import asyncio
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from gpujob.api.facts.idleness import IDLE_ANSWER
from gpujob.api.facts.privacy import is_log_private
from gpujob.api.facts.supervision import last_attempt
from gpujob.api.job import Job
from gpujob.api.model import Object
from gpujob.api.pods.record import Pod
from gpujob.api.reasons.stacks import StallAnswer
from gpujob.api.types.status import Phase
from gpujob.kube import Client
from gpujob.kube.log_tails import read_last_line, read_tail
from gpujob.lifecycle.tracebacks import hides_its_cause

_RECHECK = timedelta(seconds=30)
_LOOKS_AT_EMPTY_LOGS = 4  # In each timeout, so that two rotations cannot pass for one silence.
AT_ONCE = 32
_TAIL_LINES = 1000  # Eight ranks that abort print three C++ stacks each.

_Log = tuple[str, str]  # A pod's UID and a container's name.


@dataclass(slots=True)
class SilenceProbe:
    """Tells whether no pod has logged for `stallTimeout`, from the time of each log's last line.

    The pod that spoke last time is read first, so a job that logs costs one request a timeout.
    Rotation empties a log, so an empty one is silent only since it was first seen empty. A new
    probe, as after the controller's restart, can therefore be late but never early.
    """

    next_look: datetime | None = None
    is_silent: bool = False
    _speaker: str = ""
    _follows_one: bool = False
    """Whether only `_speaker`'s log is read, since the job is known to advance without logging."""
    _have_spoken: set[_Log] = field(default_factory=set)
    _empty_since: dict[_Log, datetime] = field(default_factory=dict)

    async def look(self, client: Client, job: Job, pods: Collection[Pod], now: datetime) -> None:
        status = job.stored.status
        timeout = job.spec.stall
        running = [pod for pod in pods if _runs(pod)] if timeout else []
        if not (running and status and status.phase is Phase.RUNNING and status.running_time):
            self.next_look, self.is_silent = None, False
            return
        # The clock starts once the last container has, however long images took to pull.
        start = max(status.running_time, *(pod.running_since or pod.created for pod in running))
        if now < start + timeout:
            self.next_look, self.is_silent = start + timeout, False
            self._speaker, self._have_spoken, self._empty_since = "", set(), {}
            self._follows_one = False
        elif not self.next_look or self.next_look <= now:
            running = self.in_turn(running)
            self.is_silent, self.next_look = await self._listen(client, job, running, now, timeout)

    def in_turn(self, pods: Collection[Pod]) -> list[Pod]:
        """The running pods, with the likeliest to show life first."""
        return sorted(filter(_runs, pods), key=lambda pod: (pod.uid != self._speaker, pod.index))

    def note_progress(self, pod: Pod, next_look: datetime) -> None:
        """Take a pod's word that it advances as a line in its log."""
        self.is_silent, self.next_look = False, next_look
        self._speaker, self._follows_one = pod.uid, True

    async def listen_to_all(
        self, client: Client, job: Job, pods: Collection[Pod], now: datetime
    ) -> None:
        """Read the other logs too, if the silence was only that of the one pod that is followed."""
        if self._follows_one:
            self._follows_one, self.next_look = False, None
            await self.look(client, job, pods, now)

    async def _listen(
        self, client: Client, job: Job, pods: list[Pod], now: datetime, timeout: timedelta
    ) -> tuple[bool, datetime]:
        """Whether the job is silent, and when to look again."""
        heard: dict[_Log, datetime] = {}
        all_answered, recheck = True, min(timeout, _RECHECK)
        for some in (pods[:1], pods[1:]):
            all_answered &= await self._ask(client, job, some, now, heard)
            latest = max(heard, key=heard.__getitem__, default=None)
            if latest and heard[latest] + timeout > now:
                self._speaker = latest[0]
                for log in self._have_spoken & self._empty_since.keys():
                    del self._empty_since[log]  # It goes unwatched from here on.
                return False, heard[latest] + timeout
            if self._follows_one and all_answered:
                return True, now + recheck
        if not all_answered:
            return False, now + recheck  # A log that cannot be read is no proof of silence.
        # Work out when each empty log counts as silent. Often only one rank logs, and once that is
        # known, the others need only be empty twice.
        dues = [
            since + (recheck if self._speaker and log not in self._have_spoken else timeout)
            for log, since in self._empty_since.items()
        ]
        if (due := max(dues, default=now)) <= now:
            return True, now + recheck
        return False, min(due, now + timeout / _LOOKS_AT_EMPTY_LOGS)

    async def _ask(
        self, client: Client, job: Job, pods: list[Pod], now: datetime, heard: dict[_Log, datetime]
    ) -> bool:
        """Add the time of each last line to `heard`, and say whether every log could be read."""
        logs = [(pod, container["name"]) for pod in pods for container in _containers(job, pod)]
        all_answered = True
        for first in range(0, len(logs), AT_ONCE):
            batch = logs[first : first + AT_ONCE]
            tails = await asyncio.gather(
                *(
                    read_last_line(client, pod.namespace, pod.name, name, IDLE_ANSWER)
                    for pod, name in batch
                )
            )
            for (pod, name), tail in zip(batch, tails, strict=True):
                log = pod.uid, name
                if tail and not tail.time:
                    self._empty_since.setdefault(log, now)
                    continue
                self._empty_since.pop(log, None)
                if tail and tail.time and (answer := StallAnswer.read(tail.text)):
                    timeout = job.spec.stall
                    heard[log] = tail.time - answer.idle_for(timeout)
                elif tail and tail.time:
                    heard[log] = tail.time
                    self._have_spoken.add(log)
                else:
                    all_answered = False
        return all_answered


@dataclass(slots=True)
class FailureLogs:
    """More of the log of each pod whose termination message hides the cause, fetched once."""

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
            and hides_its_cause(pod.failure)
            and not is_log_private(job, pod.task, pod.failure.container)
        ]
        failed.sort(key=lambda pod: pod.ended or pod.created)
        self.tails = {pod.uid: self.tails[pod.uid] for pod in failed if pod.uid in self.tails}
        wanted = [pod for pod in failed[:AT_ONCE] if pod.uid not in self.tails]
        tails = await asyncio.gather(*(_tail(client, pod) for pod in wanted))
        self.tails.update(zip((pod.uid for pod in wanted), tails, strict=True))


def _runs(pod: Pod) -> bool:
    return pod.phase == "Running" and not pod.deleted


def _containers(job: Job, pod: Pod) -> list[Object]:
    task = job.tasks.get(pod.task)
    return list(task.template["spec"]["containers"]) if task else []


async def _tail(client: Client, pod: Pod) -> str:
    """The end of a failed pod's log. If that cannot be had, the termination message has to do."""
    container = pod.failure.container if pod.failure else None
    tail = await read_tail(client, pod.namespace, pod.name, container, lines=_TAIL_LINES)
    text = tail.text if tail else ""
    return last_attempt(text).text if pod.order else text
