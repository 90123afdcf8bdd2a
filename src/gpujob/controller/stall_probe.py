"""Finds out whether a silent job has stalled, with no right to run anything in its pods.

Silence is only a suspicion, so the pods are asked when their ranks last advanced, and where those
are. The request is an annotation, which a pod reads as a file. The answer is a line in its log.
"""

import asyncio
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta

import msgspec

from gpujob.api.facts.hooks import reports_stalls
from gpujob.api.facts.idleness import IDLE_ANSWER
from gpujob.api.facts.privacy import is_log_private
from gpujob.api.job import Job
from gpujob.api.names import STACKS_REQUEST_ANNOTATION
from gpujob.api.pods.record import Pod
from gpujob.api.reasons.stacks import PodStacks, StackGroup, StallAnswer, StallRequest, fold
from gpujob.controller.log_probes import AT_ONCE, SilenceProbe
from gpujob.controller.pod_ranks import read_ranks
from gpujob.controller.pod_writer import PodWriter
from gpujob.inpod.supervisor.protocol import PREFIX
from gpujob.kube import Client, Forbidden, KubeError
from gpujob.kube.log_tails import read_last_line

# The bounds on the wait for the pods' answers. A kubelet that misses a changed annotation finds it
# within 90 s.
_LEAST_PATIENCE, _MOST_PATIENCE = timedelta(seconds=10), timedelta(seconds=90)
_HEAD_START = timedelta(seconds=3)  # Of the one pod that is asked first.
_SHORTEST_PAUSE = timedelta(seconds=0.5)


@dataclass(slots=True)
class _Round:
    """The questions about one silence."""

    request: StallRequest
    began: datetime
    deadline: datetime
    next_look: datetime | None
    """None once all have answered, or have had their time."""
    asked: set[str] = field(default_factory=set)
    answers: dict[str, StallAnswer] = field(default_factory=dict)


@dataclass(slots=True)
class StallProbe:
    """Decides whether a job has stalled: first by its logs, and then by asking its pods.

    One pod is asked first, so a job that is quiet but healthy costs the same at any size.
    """

    next_look: datetime | None = None
    stalled: bool = False
    groups: list[StackGroup] = field(default_factory=list)
    """Where the ranks of a stalled job are."""
    has_stepped: bool = False
    """Whether one of them has made an optimizer step."""
    _silence: SilenceProbe = field(default_factory=SilenceProbe)
    _round: _Round | None = None

    async def look(
        self, client: Client, writer: PodWriter, job: Job, pods: Collection[Pod], now: datetime
    ) -> None:
        silence = self._silence
        await silence.look(client, job, pods, now)
        if silence.is_silent:
            timeout = job.spec.stall
            request = StallRequest(int(now.timestamp() * 1000), timeout.total_seconds())
            self._round = round_ = self._round or _Round(request, now, now, now)
            if round_.next_look and round_.next_look <= now:
                await self._question(client, writer, job, pods, round_, now)
        if not silence.is_silent:
            self._round, self.groups, self.has_stepped = None, [], False
        self.stalled = self._round is not None and self._round.next_look is None
        self.next_look = (self._round and self._round.next_look) or silence.next_look

    async def _question(
        self,
        client: Client,
        writer: PodWriter,
        job: Job,
        pods: Collection[Pod],
        round_: _Round,
        now: datetime,
    ) -> None:
        """Read the answers that have come, and ask the pods whose turn it is."""
        silence, timeout = self._silence, timedelta(seconds=round_.request.timeout)
        tasks = {task for task in job.tasks if reports_stalls(job, task)}
        able = silence.in_turn([pod for pod in pods if pod.task in tasks])
        waited_for = [pod for pod in able if pod.uid in round_.asked - round_.answers.keys()]
        for first in range(0, len(waited_for), AT_ONCE):
            batch = waited_for[first : first + AT_ONCE]
            await asyncio.gather(*(self._read(client, job, pod, round_, now) for pod in batch))
        is_everyones_turn = bool(round_.answers) or now >= round_.began + _HEAD_START or not able
        if silence.is_silent and is_everyones_turn:
            await silence.listen_to_all(client, job, pods, now)
        if not silence.is_silent:
            return
        fresh = [
            pod for pod in able[: None if is_everyones_turn else 1] if pod.uid not in round_.asked
        ]
        if fresh:
            round_.deadline = now + min(max(timeout, _LEAST_PATIENCE), _MOST_PATIENCE)
            if await _ask(writer, fresh, round_.request):
                round_.asked.update(pod.uid for pod in fresh)
        if now < round_.deadline and any(pod.uid not in round_.answers for pod in able):
            round_.next_look = now + max(_SHORTEST_PAUSE, min(now - round_.began, timeout) / 4)
            return
        answers = [(pod, round_.answers[pod.uid]) for pod in able if pod.uid in round_.answers]
        self.has_stepped = any(rank.steps for _, answer in answers for rank in answer.ranks)
        unranked = [pod for pod, answer in answers if any(r.rank is None for r in answer.ranks)]
        ranks = {}
        with suppress(KubeError):  # The stall must be reported all the same.
            ranks = await read_ranks(client, job, unranked)
        self.groups = fold(
            PodStacks(pod.name, ranks.get(pod.uid, pod.index), answer.ranks)
            for pod, answer in answers
            if not is_log_private(job, pod.task)
        )
        round_.next_look, round_.answers = None, {}

    async def _read(
        self, client: Client, job: Job, pod: Pod, round_: _Round, now: datetime
    ) -> None:
        timeout = timedelta(seconds=round_.request.timeout)
        tail = await read_last_line(
            client, pod.namespace, pod.name, job.main_container(pod.task)["name"], IDLE_ANSWER
        )
        if tail is None:  # A log that cannot be read is no proof of a stall.
            round_.deadline = max(round_.deadline, now + _LEAST_PATIENCE)
        elif (answer := StallAnswer.read(tail.text)) and answer.stacks == round_.request:
            round_.answers[pod.uid] = answer
            if (idle := answer.idle_for(timeout)) < timeout:
                self._silence.note_progress(pod, now - idle + timeout)
        elif tail.time and tail.time + timeout > now and not _is_ours(tail.text):
            self._silence.note_progress(pod, tail.time + timeout)  # The line may hide the answer.


async def _ask(writer: PodWriter, pods: list[Pod], request: StallRequest) -> bool:
    """Annotate the pods with the request. Returns False if it is worth trying again."""
    try:
        text = msgspec.json.encode(request).decode()
        await writer.annotate(pods, {STACKS_REQUEST_ANNOTATION: text})
    except KubeError as error:
        return isinstance(error, Forbidden)
    return True


def _is_ours(line: str) -> bool:
    return line.startswith(PREFIX) or not line.strip()
