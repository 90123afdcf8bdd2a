"""Finds out whether a job has gone unused for `idleTimeout`, by asking its pods.

As for a stall, the question is an annotation and the answer a line in the log. The pods keep the
time, so a new controller only has to ask again. A pod that does not answer is not idle.
"""

import asyncio
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime, timedelta

from gpujob.api.facts.idleness import idle_seconds, question, unused_seconds, watches_idleness
from gpujob.api.job import Job
from gpujob.api.names import IDLE_REQUEST_ANNOTATION
from gpujob.api.pods.record import Pod
from gpujob.api.types.status import Phase
from gpujob.api.units import seconds
from gpujob.controller.log_probes import AT_ONCE
from gpujob.controller.pod_writer import PodWriter
from gpujob.kube import Client, KubeError
from gpujob.kube.log_tails import read_tail

_PATIENCE = timedelta(seconds=100)  # A kubelet that misses a changed annotation finds it in 90 s.
_SHORTEST_PAUSE = timedelta(seconds=3)
_RETRY = timedelta(seconds=30)
_TAIL_LINES = 100  # The command may have printed more since the answer.


@dataclass(slots=True)
class _Round:
    """One question, to the pod that was last in use or to all."""

    asked: datetime
    pods: frozenset[str]

    @property
    def number(self) -> int:
        return int(self.asked.timestamp() * 1000)


@dataclass(slots=True)
class IdleProbe:
    """Asks one pod first, so a job that is in use costs the same few requests at any size."""

    next_look: datetime | None = None
    _in_use: str = ""  # The UID of the pod that last was.
    _round: _Round | None = None

    async def is_idle(
        self, client: Client, writer: PodWriter, job: Job, pods: Collection[Pod], now: datetime
    ) -> bool:
        """Whether every pod says that it has been unused for the whole timeout.

        Only answers that were read in this call count, so no outage can make the verdict stale.
        """
        living = _all_running(job, pods) if watches_idleness(job) else []
        if not living:
            self.next_look, self._in_use, self._round = None, "", None
            return False
        timeout = seconds(idle_seconds(job.spec))
        earliest = max(pod.running_since or pod.created for pod in living) + timeout
        if now < (due := max(earliest, self.next_look or earliest)):
            self.next_look = due
            return False
        asked = [pod for pod in living if self._round and pod.uid in self._round.pods]
        if not (self._round and asked):
            first = min(living, key=lambda pod: (pod.uid != self._in_use, pod.index))
            await self._ask(writer, job, [first], now)
            return False
        answers = await _read(client, job, asked, self._round.number)
        if answers and (least := min(answers.values())) < timeout:
            self._in_use = min(answers, key=answers.__getitem__)
            self._round, self.next_look = None, now + timeout - least
        elif len(answers) == len(living):
            self.next_look = now + _SHORTEST_PAUSE
            return True
        elif len(answers) == len(asked):
            await self._ask(writer, job, living, now)
        elif (waited := now - self._round.asked) < _PATIENCE:
            self.next_look = now + max(_SHORTEST_PAUSE, waited / 2)
        else:
            self._in_use = next(pod.uid for pod in asked if pod.uid not in answers)
            self._round, self.next_look = None, now + timeout
        return False

    async def _ask(self, writer: PodWriter, job: Job, pods: list[Pod], now: datetime) -> None:
        round_ = _Round(now, frozenset(pod.uid for pod in pods))
        try:
            await writer.annotate(
                pods, {IDLE_REQUEST_ANNOTATION: question(round_.number, job.spec)}
            )
        except KubeError:
            self._round, self.next_look = None, now + _RETRY
        else:
            self._round, self.next_look = round_, now + _SHORTEST_PAUSE


def _all_running(job: Job, pods: Collection[Pod]) -> list[Pod]:
    """The pods that have not ended, or none while any of them starts or stops."""
    status, living = job.stored.status, [pod for pod in pods if not pod.has_ended]
    is_steady = all(pod.phase == "Running" and not pod.deleted for pod in living)
    return living if status and status.phase is Phase.RUNNING and is_steady else []


async def _read(client: Client, job: Job, pods: list[Pod], number: int) -> dict[str, timedelta]:
    """By UID, for how long each pod that has answered has been unused."""
    answers = {}

    async def read(pod: Pod) -> None:
        container = job.main_container(pod.task)["name"]
        tail = await read_tail(client, pod.namespace, pod.name, container, lines=_TAIL_LINES)
        if tail and (unused := unused_seconds(tail.text, number)) is not None:
            answers[pod.uid] = seconds(unused)

    for first in range(0, len(pods), AT_ONCE):
        await asyncio.gather(*map(read, pods[first : first + AT_ONCE]))
    return answers
