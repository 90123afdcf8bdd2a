"""Placement's part in a pass: look before the decision, and keep the groups after it."""

import math
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from gpujob import gang
from gpujob.api.draft import PodDraft
from gpujob.api.job import Job
from gpujob.api.model import Object
from gpujob.api.pod import Pod
from gpujob.api.status import Phase, Status
from gpujob.api.waiting import Waiting, WaitReason
from gpujob.controller.kind import REFUSED, Kind
from gpujob.controller.placement.group_writer import GroupWriter
from gpujob.controller.placement.lookups import Discovery, Priorities
from gpujob.controller.placement.waiting_gangs import WaitingGangs
from gpujob.controller.placement.watches import Watches, child_of
from gpujob.controller.writes import Writes
from gpujob.gang import give_back
from gpujob.gang.admission import kueue
from gpujob.kube import Forbidden, KubeError
from gpujob.lifecycle import Placement, Timings
from gpujob.runtime import Key

# How old an answer of discovery may be, for a job that asks for a scheduler and for any other.
_ASKED_SECONDS = 1.0
_UNASKED_SECONDS = 15.0
_RETRY = timedelta(seconds=15)  # For what takes an administrator to mend.
_SOON = timedelta(seconds=2)


class Placer:
    """What the passes of one controller share."""

    def __init__(
        self, kind: Kind[Any], mode: str, timings: Timings, wake: Callable[[Key], None]
    ) -> None:
        self.kind = kind
        self.mode = mode
        self.pace = give_back.Pace(timings.gang_grace, timings.gang_turn, timings.gang_patience)
        self.wake = wake
        self.discovery = Discovery(kind.client, kind.namespace)
        self.priorities = Priorities(kind.client)
        self.watches = Watches(kind.client, kind.namespace, wake)
        self.waiting_gangs = WaitingGangs.on(kind.client)
        self._entered: dict[Key, str] = {}

    def enter(self, key: Key, uid: str, waiting_gang: give_back.WaitingGang) -> None:
        if self._entered.get(key, uid) != uid:
            self.withdraw(key)
        self._entered[key] = uid
        self.waiting_gangs.enter(uid, waiting_gang, partial(self.wake, key))

    def withdraw(self, key: Key) -> None:
        if uid := self._entered.pop(key, None):
            self.waiting_gangs.leave(uid)

    def forget(self, key: Key) -> None:
        self.withdraw(key)
        self.watches.forget(key)

    async def close(self) -> None:
        for key in list(self._entered):
            self.withdraw(key)
        await self.watches.close()


@dataclass
class Placing:
    """One pass over one job."""

    placer: Placer
    job: Job
    pods: Collection[Pod]
    writes: Writes
    now: datetime
    wake_times: list[datetime | None] = field(default_factory=list)

    def __post_init__(self) -> None:
        placer, job = self.placer, self.job
        self._key = Key(job.namespace, job.name)
        self._writer = GroupWriter(placer.kind.client, job, placer.watches, self.writes)
        self._seen: tuple[gang.Choice, gang.GroupState, gang.GroupPlan] | None = None
        self._joins: list[Callable[[PodDraft], None]] = []
        placer.watches.forget(self._key)

    async def observe(self, *, blocked: bool) -> Placement:
        """For a job that wants pods. `blocked` says that something else keeps it from them."""
        try:
            choice = await self._choose()
            state = await self._group_state(choice)
            group_plan = await self._with_quota(choice.arrange(self.job, state))
        except KubeError as error:
            self.withdraw()
            self.wake_times.append(self.now + (_RETRY if isinstance(error, Forbidden) else _SOON))
            return Placement(hold=Waiting(WaitReason.CANNOT_READ, detail=str(error)))
        self._seen = choice, state, group_plan
        if choice.kinds is None:
            self.wake_times.append(self.now + _RETRY)
        advice = await self._take_turns(group_plan, blocked)
        self.wake_times.append(advice.wake_at)
        unplaced = (
            (p for p in self._live() if p.grouped and not p.node) if group_plan.stranded else ()
        )
        return Placement(
            scheduler=choice.backend.name,
            conditions=tuple(gang.conditions(self.job, choice, group_plan)),
            condition_types=gang.CONDITION_TYPES,
            hold=group_plan.hold or advice.hold,
            waiting=group_plan.waiting or advice.waiting,
            give_back=advice.give_back,
            stranded=tuple(pod for pod in unplaced if pod.task in group_plan.stranded),
        )

    async def prepare(self, status: Status, starting: Collection[str]) -> None:
        """Bring the groups in line with the new status, before any pod. Raises `Blocked`."""
        if not (self._seen and status.phase.is_active):
            return
        choice, state, group_plan = self._seen
        if choice.backend is not gang.NO_GANGS:
            group_plan = choice.arrange(self.job, replace(state, status=status, starting=starting))
            # A quorum is lowered for the pods that wait for it, not after every success.
            waits = starting or any(task.pending for task in status.tasks)
            update = bool(waits) or not gang.has_finished_pods(status)
            wanted = group_plan.objects
            if not self.job.replicas and not choice.backend.survives_suspension:
                wanted = []
            await self._writer.converge(state.found, wanted, update=update)
        self._joins = [group_plan.join]
        if starting and kueue.queue_of(self.job):
            pods = [pod for pod in self._own() if pod.attempt == status.attempt]
            self._joins.append(kueue.joiner(self.job, status, pods, starting))

    def withdraw(self) -> None:
        """The job is nobody's rival, for now."""
        self.placer.withdraw(self._key)

    def join(self, pod: PodDraft) -> None:
        for join in self._joins:
            join(pod)

    async def release(self, status: Status) -> None:
        """For a job that wants no pods: give up whatever is reserved for it."""
        self.withdraw()
        backend = gang.BACKENDS.get(status.scheduler)
        if backend is None or self.placer.mode not in (gang.AUTO, backend.name):
            return
        if status.phase.is_final or (
            status.phase is Phase.ABORTED and not backend.survives_suspension
        ):
            found = await self._owned(await self._among([backend], math.inf))
            await self._writer.delete([group for group in found if backend.reserves(group)])

    async def _choose(self) -> gang.Choice:
        job, status, mode = self.job, self.job.stored.status, self.placer.mode
        candidates = gang.candidates(job, mode)
        if any(not pod.has_ended for pod in self._own()):
            # Pods that are alive are tied to their scheduler, whatever has been installed since.
            if status and (chosen := gang.BACKENDS.get(status.scheduler)):
                choice = await self._among([chosen], math.inf)
                if choice.kinds is not None:
                    return choice
            return await self._among(candidates, math.inf)
        asked = mode != gang.AUTO or gang.scheduler_names(job)
        return await self._among(candidates, _ASKED_SECONDS if asked else _UNASKED_SECONDS)

    async def _among(self, backends: list[gang.Backend], max_age: float) -> gang.Choice:
        served = partial(self.placer.discovery.served, max_age=max_age)
        sets = [kinds for backend in backends for kinds in backend.kinds if kinds]
        # A set's other kinds are asked about only if its first is served, which it rarely is.
        firsts = await served({kinds[0] for kinds in sets})
        likely = {kind for kinds in sets if kinds[0] in firsts for kind in kinds}
        return gang.choose(backends, await served(likely))

    async def _group_state(self, choice: gang.Choice) -> gang.GroupState:
        if not choice.kinds:
            return gang.GroupState(status=self.job.stored.status)
        inherited: list[Object] = []
        if parent := gang.parent_of(self.job):
            topic = child_of(self.job.namespace, parent)
            inherited = await self.placer.watches.find(self._key, choice.kinds[0], topic)
        classes = gang.priority_classes(self.job)
        return gang.GroupState(
            status=self.job.stored.status,
            found=await self._owned(choice),
            inherited=inherited,
            occupied=any(not pod.has_ended for pod in self._own()),
            priorities=await self.placer.priorities.of(classes)
            if choice.backend.ranks_tasks
            else {},
        )

    async def _owned(self, choice: gang.Choice) -> list[Object]:
        find = partial(self.placer.watches.find, self._key)
        return [group for kind in choice.kinds or () for group in await find(kind, self.job.uid)]

    async def _with_quota(self, group_plan: gang.GroupPlan) -> gang.GroupPlan:
        """Add Kueue's reason for waiting, or that the job's queue has no effect."""
        if not (queue := kueue.queue_of(self.job)):
            return group_plan
        pod = next(self._live(), None)
        if pod and not pod.queued:  # Kueue's webhook has not seen it, or has let it pass.
            return replace(group_plan, ignored=[*group_plan.ignored, kueue.UNMANAGED])
        gated = next((pod for pod in self._live() if pod.is_gated and pod.queued), None)
        if not (gated and gated.queued):
            return group_plan
        topic = Key(gated.namespace, gated.queued.group) if gated.queued.group else gated.uid
        workloads: list[Object] = []
        with suppress(KubeError):  # Only its words are missing then.
            served = await self.placer.discovery.served(kueue.WORKLOADS, _UNASKED_SECONDS)
            if kind := next((kind for kind in kueue.WORKLOADS if kind in served), None):
                workloads = await self.placer.watches.find(self._key, kind, topic)
        return replace(group_plan, waiting=kueue.why_waiting(queue, next(iter(workloads), None)))

    async def _take_turns(self, group_plan: gang.GroupPlan, blocked: bool) -> give_back.Advice:
        placer, job, status = self.placer, self.job, self.job.stored.status
        waiting_gang = None
        # This is all that a job costs here unless it is stuck.
        stuck = (status and status.given_back) or placer.kind.pods.store.by_index(
            REFUSED, self._key
        )
        if stuck and not group_plan.atomic:
            values = await placer.priorities.of(gang.priority_classes(job))
            waiting_gang = give_back.waiting_gang(
                job, list(self._live()), max(values.values(), default=0)
            )
        if waiting_gang is None or (blocked and waiting_gang.aside):
            self.withdraw()
            return give_back.Advice()
        placer.enter(self._key, job.uid, waiting_gang)
        if not job.is_gang:
            return give_back.Advice()
        advice, recount_at = await placer.waiting_gangs.advise(job.uid, self.now, placer.pace)
        self.wake_times.append(recount_at)
        return advice

    def _own(self) -> Iterator[Pod]:
        return (pod for pod in self.pods if pod.owner and pod.owner.uid == self.job.uid)

    def _live(self) -> Iterator[Pod]:
        attempt = self.job.stored.status.attempt if self.job.stored.status else 0
        return (p for p in self._own() if p.attempt == attempt and not (p.deleted or p.has_ended))
