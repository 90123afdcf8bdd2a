"""From what was observed, to what the lifecycle is told and what is written."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from msgspec import structs

from gpujob.api.draft import PodDraft
from gpujob.api.job import Job
from gpujob.api.model import Object
from gpujob.api.pods.placement import Placement
from gpujob.api.pods.record import Pod
from gpujob.api.quorum import Quorum
from gpujob.api.reasons.waiting import LONGEST_RETRY, Waiting, WaitReason
from gpujob.api.types.status import Status
from gpujob.gang import give_back
from gpujob.gang.admission import Admission
from gpujob.gang.backend import Backend, GroupState
from gpujob.gang.choice import choose_offline
from gpujob.gang.conditions import CONDITION_TYPES, conditions, no_answer
from gpujob.gang.observe import GangState, live_pods, own_pods
from gpujob.gang.registry import ADMISSIONS, admissions

_SOON = timedelta(seconds=2)


@dataclass(frozen=True)
class GangPlan:
    job: Job
    placement: Placement
    wake_at: datetime | None = None
    observed: GangState | None = None
    """None if the cluster could not be read."""
    place_holders: tuple[Pod, ...] = ()
    """See `Admission.place_holder`."""

    def kept(self, status: Status) -> list[Pod]:
        """The pods that stay, given the status that the lifecycle has chosen."""
        return [pod for pod in self.place_holders if pod.attempt < status.attempt]

    def without_place_holders(self, pods: Collection[Pod]) -> Collection[Pod]:
        """Leave out the pods that only hold a place in the queue, and have stopped.

        The lifecycle would wait for them. A pod has stopped once it has no grace left.
        """
        if not (self.place_holders and (status := self.job.stored.status)):
            return pods
        stopped = {pod.uid for pod in self.kept(status) if not pod.grace_seconds}
        return [pod for pod in pods if pod.uid not in stopped]


@dataclass(frozen=True)
class Groups:
    """What must be so before any pod is created, and what is added to each pod."""

    found: Sequence[Object] = ()
    wanted: Sequence[Object] = ()
    """In this order. The others that were found are to go."""
    update: bool = False
    """Whether a group that exists is brought in line too."""
    joins: Sequence[Callable[[PodDraft], None]] = ()

    def join(self, pod: PodDraft) -> None:
        for join in self.joins:
            join(pod)


def plan(job: Job, observed: GangState, now: datetime) -> GangPlan:
    if observed.successor:
        return _move_on(job, observed, observed.successor, now)
    choice = observed.choice
    group_plan = choice.arrange(job, observed.state)
    silent_at = observed.silent_at
    if silent_at and silent_at <= now:
        group_plan, silent_at = replace(group_plan, waiting=_unanswered(observed)), None
    holders = []
    for system in _systems(observed):
        pods, found = list(own_pods(job, observed.pods)), observed.admission[system.title]
        # Admission comes before the scheduler, and so does its reason for waiting.
        waiting = system.waiting(job, pods, found) or group_plan.waiting
        ignored = [*group_plan.ignored, *system.ignored(job, pods)]
        group_plan = replace(group_plan, waiting=waiting, ignored=ignored)
        holders.append(system.place_holder(job, pods, found))
    advice = _advice(job, observed, now)
    live = live_pods(job, observed.pods) if group_plan.stranded else ()
    me = observed.waiting_gang
    is_split = bool(me and me.is_partly_placed and me.decides_at(observed.pace) <= now)
    placement = Placement(
        scheduler=choice.backend.name,
        admission=_queue_system(job, observed),
        places_anew=choice.backend.places_anew,
        conditions=tuple(conditions(job, choice, group_plan, partly_placed=is_split)),
        condition_types=CONDITION_TYPES,
        hold=group_plan.hold or advice.hold,
        waiting=group_plan.waiting or advice.waiting,
        give_back=advice.give_back,
        stranded=tuple(
            p for p in live if p.grouped and not p.node and p.task in group_plan.stranded
        ),
    )
    wake_at = now + LONGEST_RETRY if choice.kinds is None else advice.wake_at or silent_at
    return GangPlan(job, placement, wake_at, observed, tuple(filter(None, holders)))


def _move_on(job: Job, observed: GangState, successor: Backend, now: datetime) -> GangPlan:
    """Record the next back end, and drop the pods that name the silent one's scheduler."""
    placement = Placement(
        scheduler=successor.name,
        conditions=(no_answer(observed.choice.backend),),
        hold=_unanswered(observed),
        stranded=tuple(live_pods(job, observed.pods)),
    )
    return GangPlan(job, placement, now, observed)


def _unanswered(observed: GangState) -> Waiting:
    group, system = observed.state.found[0], observed.choice.backend.title
    name = group["metadata"]["name"]
    return Waiting(WaitReason.GROUP_UNANSWERED, group["kind"], name, system=system)


def unreadable(job: Job, error: str, now: datetime, *, forbidden: bool) -> GangPlan:
    """The plan after a failed read: the job waits, and is looked at again later."""
    hold = Waiting(WaitReason.CANNOT_READ, detail=error)
    return GangPlan(job, Placement(hold=hold), now + (LONGEST_RETRY if forbidden else _SOON))


def previews(plan: GangPlan, status: Status, starting: Collection[str]) -> list[str]:
    """The tasks of which `groups` wants a pod's spec, as a dry run on the API server gives it."""
    job, observed = plan.job, plan.observed
    if not (starting and job.is_gang and observed and observed.choice.backend.previews_pods):
        return []
    return list(Quorum.of(job, status, starting).members())


def groups(
    plan: GangPlan,
    status: Status,
    starting: Collection[str] = (),
    previews: Mapping[str, Object] | None = None,
) -> Groups:
    """The groups that the job needs under the status that the lifecycle has chosen.

    `starting` names the tasks whose pods it is about to create.
    """
    job, observed = plan.job, plan.observed
    if not (observed and status.phase.is_active and (observed.choice.kinds or starting)):
        return Groups()
    if observed.successor:  # Were its scheduler to return, the old group would reserve room.
        return Groups(found=observed.state.found)
    choice = observed.choice
    if job.asks_to_move_ranks:  # This status says whether it may shrink, and so what its quorum is.
        job = replace(job, stored=structs.replace(job.stored, status=status))
    state = replace(observed.state, status=status, starting=starting, previews=previews or {})
    group_plan = choice.arrange(job, state)
    joins = [group_plan.join]
    for system in _systems(observed) if starting else ():
        pods = [pod for pod in own_pods(job, observed.pods) if pod.attempt == status.attempt]
        joins.append(system.join(job, status, pods + plan.kept(status), starting))
    # A quorum is lowered for the pods that wait for it, not after every success. Until the
    # first success it follows failures too, or KAI would evict the rest of the gang.
    waits = bool(starting) or any(task.pending for task in status.tasks)
    return Groups(
        found=observed.state.found,
        wanted=group_plan.objects if job.replicas or choice.backend.survives_suspension else (),
        update=waits or not any(task.succeeded for task in status.tasks),
        joins=joins,
    )


def first_groups(job: Job, mode: str) -> Groups:
    """The groups of a job that has yet to start, worked out with no cluster to look at."""
    group_plan = choose_offline(job, mode).arrange(job, GroupState())
    joins = [system.join(job, None, (), job.tasks) for system in admissions(job)]
    return Groups(wanted=group_plan.objects, joins=[group_plan.join, *joins])


def quota_patches(queued: Collection[Pod], attempt: int | None) -> list[tuple[Pod, Object]]:
    """`Admission.release`, of every system. The job may be gone, and its pods not yet."""
    return [
        patch
        for system in ADMISSIONS
        for patch in system.release(
            [pod for pod in queued if pod.queued and pod.queued.system == system.title], attempt
        )
    ]


def _systems(observed: GangState) -> list[Admission]:
    return [system for system in ADMISSIONS if system.title in observed.admission]


def _queue_system(job: Job, observed: GangState) -> str:
    """The admission system that has the job. One that is only installed does not count."""
    taken_by = (pod.queued.system for pod in observed.queued if pod.queued)
    return next((system.title for system in admissions(job)), next(taken_by, ""))


def _advice(job: Job, observed: GangState, now: datetime) -> give_back.Advice:
    me, rivals = observed.waiting_gang, observed.rivals
    if not (me and rivals):
        return give_back.Advice()
    others = (other for uid, other in rivals.gangs.items() if uid != job.uid)
    advice = give_back.advise(me, others, rivals.census, now, observed.pace)
    # Also wake when the nodes are next listed, since a newer census could change the advice.
    census_at: datetime | None = me.decides_at(observed.pace)
    if census_at and census_at <= now:
        census_at = rivals.next_census if rivals.census.taken < me.since else None
    return replace(advice, wake_at=min(filter(None, (advice.wake_at, census_at)), default=None))
