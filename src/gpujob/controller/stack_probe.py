"""Asks a stalled job's pods where their ranks are, with no right to run anything in them.

The request is an annotation, which a pod reads as a file. The answer is a line in its log.
"""

import asyncio
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime, timedelta

import msgspec

from gpujob.api.facts.hooks import reports_stalls
from gpujob.api.job import Job
from gpujob.api.names import STACKS_REQUEST_ANNOTATION
from gpujob.api.pods.record import Pod
from gpujob.api.reasons.stacks import PodStacks, RankStack, StackGroup, fold
from gpujob.api.units import parse_duration
from gpujob.controller.log_probes import AT_ONCE
from gpujob.controller.pod_writer import PodWriter
from gpujob.inpod.supervisor.protocol import stacks_in
from gpujob.kube import Client, KubeError
from gpujob.kube.log_tails import read_tail

_LEAST_PATIENCE, _MOST_PATIENCE = timedelta(seconds=5), timedelta(seconds=15)
_RECHECK = timedelta(seconds=0.5)


class _Answer(msgspec.Struct):
    stacks: int
    """The request that it answers."""
    ranks: list[RankStack]


@dataclass(slots=True)
class StackProbe:
    """One round of questions for each stall. After the controller's restart it asks again."""

    next_look: datetime | None = None
    """Set while the stall has to wait for answers."""
    groups: list[StackGroup] = field(default_factory=list)
    _request: int = 0
    _deadline: datetime | None = None
    _answers: dict[str, PodStacks] = field(default_factory=dict)

    def forget(self) -> None:
        self.next_look, self._deadline, self.groups, self._answers = None, None, [], {}

    async def look(
        self, client: Client, writer: PodWriter, job: Job, pods: Collection[Pod], now: datetime
    ) -> None:
        if self._deadline and not (self.next_look and self.next_look <= now):
            return
        tasks = {task for task in job.tasks if reports_stalls(job, task)}
        asked = [p for p in pods if p.task in tasks and p.phase == "Running" and not p.deleted]
        if not self._deadline:
            patience = parse_duration(job.spec.stall_timeout or "0")
            self._deadline = now + min(max(patience, _LEAST_PATIENCE), _MOST_PATIENCE)
            self._request = int(now.timestamp() * 1000)
            try:
                await writer.annotate(asked, {STACKS_REQUEST_ANNOTATION: str(self._request)})
            except KubeError:  # The stall must be dealt with all the same.
                return
        else:
            missing = [pod for pod in asked if pod.name not in self._answers]
            for first in range(0, len(missing), AT_ONCE):
                batch = missing[first : first + AT_ONCE]
                await asyncio.gather(*(self._read(client, job, pod) for pod in batch))
        is_over = now >= self._deadline or all(pod.name in self._answers for pod in asked)
        self.next_look = None if is_over else now + _RECHECK
        if is_over:
            self.groups, self._answers = fold(self._answers.values()), {}

    async def _read(self, client: Client, job: Job, pod: Pod) -> None:
        container = job.main_container(pod.task)["name"]
        tail = await read_tail(client, pod.namespace, pod.name, container)
        try:
            answer = msgspec.json.decode(stacks_in(tail.text if tail else ""), type=_Answer)
        except (msgspec.DecodeError, RecursionError):
            return
        if answer.stacks == self._request:
            self._answers[pod.name] = PodStacks(pod.name, pod.index, answer.ranks)
