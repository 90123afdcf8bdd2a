"""Which reads a job's placement needs. A healthy job's are all answered from caches."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from gpujob.api.job import Job
from gpujob.api.model import Object
from gpujob.api.pods.record import Pod
from gpujob.api.types.status import Phase, Status
from gpujob.gang import give_back, reads, silence
from gpujob.gang.admission import Admission
from gpujob.gang.backend import Backend, GroupState, parent_of, priority_classes
from gpujob.gang.choice import (
    AUTO,
    NO_GANGS,
    Choice,
    candidates,
    choose,
    from_onwards,
    may_move_on,
    scheduler_names,
)
from gpujob.gang.conditions import has_moved_on
from gpujob.gang.reads import Reads
from gpujob.gang.registry import ADMISSIONS, BACKENDS

_CENSUS_LIFE = timedelta(seconds=15)


@dataclass(frozen=True)
class GangState:
    """All that is known about a job's placement in one pass.

    The controller gives the first six fields, and `needs` fills in the rest.
    """

    mode: str
    """The value of `--gang`."""
    pace: give_back.Pace
    pods: Collection[Pod] = ()
    """Those whose owner has the job's name."""
    refused: bool = False
    """Whether a scheduler has found no node for one of them."""
    blocked: bool = False
    """Whether something other than placement keeps the job from its pods."""
    queued: Collection[Pod] = ()
    """Those of `pods` that an admission system has taken."""

    choice: Choice = field(default_factory=lambda: Choice(NO_GANGS, ()))
    state: GroupState = field(default_factory=GroupState)
    admission: Mapping[str, Sequence[Object]] = field(default_factory=dict)
    """The admission systems that the job goes through, by title, and what each needed."""
    waiting_gang: give_back.WaitingGang | None = None
    """The job, if it waits for room."""
    rivals: reads.Rivals | None = None
    silent_at: datetime | None = None
    """When the scheduler counts as absent, if it has yet to answer."""
    successor: Backend | None = None
    """The back end that the job moves on to now, because of that."""


def needs(job: Job, given: GangState, now: datetime) -> Reads[GangState]:
    """Read all that is needed to plan the placement of a job that wants pods."""
    status = job.stored.status
    occupied = any(not pod.has_ended for pod in own_pods(job, given.pods))
    choice = yield from _choice(job, given.mode, occupied)
    state = yield from _group_state(job, choice, given.pods, occupied)
    found = {}
    for system in ADMISSIONS:
        if (yield from _goes_through(system, job, given.queued, occupied)):
            read = system.needs(job, list(own_pods(job, given.pods)))
            found[system.title] = (yield read) if read else ()
    silent_at = silence.deadline(choice.backend, state.found, own_pods(job, given.pods))
    observed = replace(given, choice=choice, state=state, admission=found, silent_at=silent_at)
    if silent_at and silent_at <= now and may_move_on(job, given.mode):
        rest = from_onwards(job, choice.backend.name)
        rest = [backend for backend in rest if backend is not choice.backend]
        successor = yield from _first_served(rest, reads.UNASKED_SECONDS)
        return replace(observed, successor=successor.backend)

    # Only a job that is stuck takes turns. Any other costs no more than this check.
    if not (given.refused or (status and status.given_back)):
        return observed
    return (yield from _turn_taking(job, observed, now))


def _turn_taking(job: Job, observed: GangState, now: datetime) -> Reads[GangState]:
    """Add what `give_back` needs to know about a job that waits for room."""
    group_plan = observed.choice.arrange(job, observed.state)
    if group_plan.other_quorum:
        return observed
    values: dict[str, int] = yield reads.Priorities(priority_classes(job))
    live = live_pods(job, observed.pods)
    me = give_back.waiting_gang(job, live, max(values.values(), default=0))
    if me is None or (observed.blocked and me.gave_back):
        return observed
    observed = replace(observed, waiting_gang=me)
    if not job.is_gang or (group_plan.atomic and not (me.nodes or me.gave_back)):
        return observed
    if group_plan.atomic:
        # A gang scheduler binds pods one by one too, so it gets time to finish.
        observed = replace(observed, pace=observed.pace._replace(grace=observed.pace.turn))
    # While pods are still being placed, no decision is due and the nodes are left alone.
    is_due = me.decides_at(observed.pace) <= now
    rivals = yield reads.OtherGangs(max(me.since, now - _CENSUS_LIFE) if is_due else None)
    return replace(observed, rivals=rivals)


def reservations(job: Job, status: Status, mode: str) -> Reads[list[Object]]:
    """Find the groups of a job that wants no pods which must go, since they hold capacity."""
    backend = BACKENDS.get(status.scheduler)
    if backend is None or mode not in (AUTO, backend.name):
        return []
    is_suspended = status.phase is Phase.ABORTED
    if not (status.phase.is_final or (is_suspended and not backend.survives_suspension)):
        return []
    choice = yield from _first_served([backend], math.inf)
    return list(filter(backend.reserves, (yield from _own_groups(job, choice))))


def own_pods(job: Job, pods: Collection[Pod]) -> Iterator[Pod]:
    return (pod for pod in pods if pod.owner and pod.owner.uid == job.uid)


def live_pods(job: Job, pods: Collection[Pod]) -> list[Pod]:
    attempt = job.stored.status.attempt if job.stored.status else 0
    own = own_pods(job, pods)
    return [pod for pod in own if pod.attempt == attempt and not (pod.deleted or pod.has_ended)]


def _goes_through(
    system: Admission, job: Job, queued: Collection[Pod], occupied: bool
) -> Reads[bool]:
    if system.applies(job) or any(p.queued and p.queued.system == system.title for p in queued):
        return True
    if occupied or not job.is_gang:
        return False
    return bool((yield reads.Served(system.takes_unasked, reads.UNASKED_SECONDS)))


def _choice(job: Job, mode: str, occupied: bool) -> Reads[Choice]:
    status = job.stored.status
    if occupied:
        # Pods that are alive are tied to their scheduler, whatever has been installed since.
        max_age = math.inf
        if status and (backend := BACKENDS.get(status.scheduler)):
            choice = yield from _first_served([backend], max_age)
            if choice.kinds is not None:
                return choice
    elif mode != AUTO or scheduler_names(job):
        max_age = reads.ASKED_SECONDS
    elif job.is_gang or job.spec.queue or job.spec.network_topology or job.spec.scheduling:
        max_age = reads.UNASKED_SECONDS
    else:
        max_age = reads.LONE_POD_SECONDS
    if status and has_moved_on(job) and may_move_on(job, mode):
        return (yield from _first_served(from_onwards(job, status.scheduler), max_age))
    return (yield from _first_served(candidates(job, mode), max_age))


def _first_served(backends: list[Backend], max_age: float) -> Reads[Choice]:
    if not (sets := [kinds for backend in backends for kinds in backend.kinds if kinds]):
        return choose(backends, ())
    # A set's other kinds are asked about only if its first is served, which it rarely is.
    firsts = yield reads.Served({kinds[0] for kinds in sets}, max_age)
    likely = {kind for kinds in sets if kinds[0] in firsts for kind in kinds}
    return choose(backends, (yield reads.Served(likely, max_age)))


def _group_state(
    job: Job, choice: Choice, pods: Collection[Pod], occupied: bool
) -> Reads[GroupState]:
    if not choice.kinds:
        return GroupState(status=job.stored.status)
    inherited, priorities = [], {}
    if parent := parent_of(job):
        inherited = yield reads.Find(choice.kinds[0], reads.child_of(job.namespace, parent))
    found = yield from _own_groups(job, choice)
    if choice.backend.ranks_tasks:
        priorities = yield reads.Priorities(priority_classes(job))
    return GroupState(
        status=job.stored.status,
        found=found,
        inherited=inherited,
        occupied=occupied,
        pods=pods,
        priorities=priorities,
    )


def _own_groups(job: Job, choice: Choice) -> Reads[list[Object]]:
    found: list[Object] = []
    for kind in choice.kinds or ():
        found += yield reads.Find(kind, job.uid)
    return found
