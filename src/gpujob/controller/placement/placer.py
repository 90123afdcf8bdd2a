"""Carries out the reads and writes that `gpujob.gang` names."""

from collections.abc import Callable, Collection
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Any, TypeVar

from gpujob import gang
from gpujob.api.job import Job
from gpujob.api.model import Object
from gpujob.api.pods.record import Pod
from gpujob.api.types.status import Status
from gpujob.controller.kind import QUEUED, REFUSED, JobKind
from gpujob.controller.placement.group_writer import GroupWriter
from gpujob.controller.placement.lookups import Discovery, PriorityClasses
from gpujob.controller.placement.waiting_gangs import WaitingGangs
from gpujob.controller.placement.watches import Watches
from gpujob.controller.writes import Writes
from gpujob.gang import reads
from gpujob.gang.give_back import Pace
from gpujob.kube import PODS, Forbidden, KubeError
from gpujob.lifecycle import Timings
from gpujob.runtime import Key

T = TypeVar("T")


class Placer:
    """Does the reads and writes that `gang` asks for. One controller's passes share it."""

    def __init__(
        self, kind: JobKind[Any], mode: str, timings: Timings, wake: Callable[[Key], None]
    ) -> None:
        self._kind = kind
        self._mode = mode
        self._pace = Pace(timings.gang_grace, timings.gang_turn, timings.gang_patience)
        self._wake = wake
        self._discovery = Discovery(kind.client, kind.namespace)
        self._priorities = PriorityClasses(kind.client)
        self._watches = Watches(kind.client, kind.namespace, wake)
        self._waiting_gangs = WaitingGangs.on(kind.client)
        self._entered: dict[Key, str] = {}

    async def plan(
        self, job: Job, pods: Collection[Pod], now: datetime, *, blocked: bool
    ) -> gang.GangPlan:
        """Work out how a job's pods are placed. Other jobs learn here whether it waits for room."""
        key = Key(job.namespace, job.name)
        refused = bool(self._kind.pods.store.by_index(REFUSED, key))
        queued = self._kind.pods.store.by_index(QUEUED, key)
        given = gang.GangState(self._mode, self._pace, pods, refused, blocked, queued)
        self._watches.forget(key)
        try:
            observed = await self._read(key, gang.needs(job, given, now), now)
        except KubeError as error:
            self._withdraw(key)
            return gang.unreadable(job, str(error), now, forbidden=isinstance(error, Forbidden))
        if not observed.waiting_gang or self._entered.get(key) != job.uid:
            self._withdraw(key)
        if observed.waiting_gang:
            self._entered[key] = job.uid
            self._waiting_gangs.enter(job.uid, observed.waiting_gang, partial(self._wake, key))
        return gang.plan(job, observed, now)

    async def groups(
        self,
        plan: gang.GangPlan,
        status: Status,
        starting: Collection[str],
        first_pod: Callable[[str, gang.Groups], Object],
    ) -> gang.Groups:
        """The scheduler's objects that the job should have. `first_pod` drafts a task's pod."""
        groups, previews = gang.groups(plan, status, starting), {}
        for task in gang.previews(plan, status, starting):
            pod = first_pod(task, groups)
            pod["metadata"]["generateName"] = pod["metadata"].pop("name")  # It may be taken.
            with suppress(KubeError):  # The real pod will meet the same objection, and report it.
                previews[task] = (await self._kind.client.create(PODS, pod, dry_run=True))["spec"]
        return gang.groups(plan, status, starting, previews) if previews else groups

    async def write(self, job: Job, groups: gang.Groups, writes: Writes) -> None:
        """Bring the job's groups in the cluster up to date. Raises `Blocked`."""
        if groups.found or groups.wanted:
            await GroupWriter(self._kind.client, job, self._watches, writes).converge(groups)

    async def release(self, job: Job, status: Status, writes: Writes, now: datetime) -> None:
        """Give up whatever a scheduler has reserved for a job that wants no pods."""
        key = Key(job.namespace, job.name)
        self.forget(key)
        found = await self._read(key, gang.reservations(job, status, self._mode), now)
        await self.write(job, gang.Groups(found), writes)

    def forget(self, key: Key) -> None:
        """Stop counting the job as waiting for room, and stop waking it, until its next plan."""
        self._withdraw(key)
        self._watches.forget(key)

    async def close(self) -> None:
        for key in list(self._entered):
            self._withdraw(key)
        await self._watches.close()

    def _withdraw(self, key: Key) -> None:
        if uid := self._entered.pop(key, None):
            self._waiting_gangs.leave(uid)

    async def _read(self, key: Key, needs: reads.Reads[T], now: datetime) -> T:
        answer = None
        try:
            while True:
                answer = await self._answer(key, needs.send(answer), now)
        except StopIteration as end:
            result: T = end.value
            return result

    async def _answer(self, key: Key, read: reads.Read, now: datetime) -> object:
        match read:
            case reads.Served():
                return await self._discovery.served(read.kinds, read.max_age, now)
            case reads.Find():
                return await self._watches.find(key, read.kind, read.topic)
            case reads.FindAny():
                return await self._find_any(key, read, now)
            case reads.Priorities():
                return await self._priorities.of(read.names)
            case reads.OtherGangs():
                return await self._waiting_gangs.rivals(now, read.census_since)

    async def _find_any(self, key: Key, read: reads.FindAny, now: datetime) -> list[Object]:
        with suppress(KubeError):
            served = await self._discovery.served(read.kinds, reads.UNASKED_SECONDS, now)
            if kind := next((kind for kind in read.kinds if kind in served), None):
                return await self._watches.find(key, kind, read.topic, read.keep)
        return []
