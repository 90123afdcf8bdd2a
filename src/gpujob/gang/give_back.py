"""Which gang gives its pods back, when a scheduler has placed only parts of several.

A gang holds its part for as long as that harms nobody, because an autoscaler adds nodes only for
pods that stay pending. Otherwise it gives all its pods back, and returns behind its seniors.

    In the way of                   It holds for
    nobody                          `patience`
    juniors only                    `turn`, doubled each time
    a senior that holds nothing     `grace`, doubled each time
    a senior that holds a part      `grace`

So the most senior gang that fits soon has the room to itself, and its turns grow until it goes
through. A gang that is too big for the cluster has one `turn`, in which an autoscaler can see it.
After that it yields within `grace` to any job that wants what it lacks, and nobody yields to it.
While nodes keep arriving, a gang waits for them before it yields.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal, NamedTuple

from gpujob.api.job import Job
from gpujob.api.pods.record import Pod
from gpujob.api.quorum import Quorum
from gpujob.api.reasons.waiting import Waiting, WaitReason
from gpujob.capacity import Census, Demand, Never

_ROUNDING = timedelta(seconds=1)  # Kubernetes rounds its timestamps down.

# One reason throughout, so that waiting in line costs no status write.
_GAVE_BACK = Waiting(WaitReason.GAVE_BACK)


class Pace(NamedTuple):
    grace: timedelta
    turn: timedelta
    patience: timedelta


@dataclass(frozen=True)
class WaitingGang:
    """A job that waits for room. All of this is read from its status and its pods."""

    name: str
    seniority: tuple[int, datetime, str]
    """Lower goes first: by priority, then by age."""
    demand: Demand
    nodes: frozenset[str]
    """Where it holds room that is of no use until its gang is whole."""
    refused: bool
    """Whether the scheduler has found no node for one of its pods."""
    began: datetime
    """When its attempt began. A node that is newer may have been added for it."""
    since: datetime
    """When it last made progress, or else when it may return."""
    give_backs: int
    gave_back: bool
    """Whether it gave its pods back, and has made no new ones."""

    @property
    def is_partly_placed(self) -> bool:
        return bool(self.nodes) and self.refused

    def decides_at(self, pace: Pace) -> datetime:
        """The earliest time at which it gives its pods back or returns, whatever the others do."""
        return self.since if self.gave_back else self.since + pace.grace


@dataclass(frozen=True)
class Advice:
    give_back: Literal["", "InTheWay", "PartlyPlaced"] = ""
    """Why the gang must give its pods back now."""
    hold: Waiting | None = None
    """Why it may not make new ones yet."""
    waiting: Waiting | None = None
    wake_at: datetime | None = None


def waiting_gang(job: Job, pods: Collection[Pod], priority: int) -> WaitingGang | None:
    """The job as one that waits for room.

    `pods` are the live ones of this attempt. None if the job does not wait for room.
    """
    status, born = job.stored.status, job.stored.metadata.creation_timestamp
    if status is None or born is None or any(pod.is_gated for pod in pods):
        return None
    if status.given_back and any(task.replacing_indexes for task in status.tasks):
        pods = ()  # They are as good as gone.
    quorum = Quorum.of(job, status)
    placed = [pod for pod in pods if pod.node]
    refused = any(pod.is_refused for pod in pods)
    # Pods that have been at work are never given back for the sake of a replacement.
    at_work = status.running_time and any(pod.created <= status.running_time for pod in placed)
    forming = job.is_gang and not at_work and not quorum.is_met(Counter(p.task for p in placed))
    given = status.given_back if forming else None
    if not (refused or given):
        return None
    progress = max((pod.placed or pod.created for pod in pods), default=born) + _ROUNDING
    starts = (born, status.start_time, *(earlier.end_time for earlier in status.attempts[-1:]))
    name = f"{job.namespace}/{job.name}"
    return WaitingGang(
        name=name,
        seniority=(-priority, born, name),
        demand=Demand.of(job, quorum),
        nodes=frozenset(pod.node for pod in placed) if forming else frozenset(),
        refused=refused,
        began=max(filter(None, starts)),
        since=given.retry_at if given and not pods else progress,
        give_backs=given.count if given else 0,
        gave_back=bool(given and not pods),
    )


def advise(
    me: WaitingGang, others: Iterable[WaitingGang], census: Census, now: datetime, pace: Pace
) -> Advice:
    """Whether the gang keeps its pods, gives them back, or may make new ones."""
    never = census.never(me.demand)
    rivals = (other for other in others if _are_rivals(me, other, census))
    if me.gave_back:
        return _return(me, rivals, never, census, now, pace)
    verdict = _never_fits(me, never)
    if not me.is_partly_placed:
        return Advice(waiting=verdict)
    limits = list(_deadlines(me, rivals, never, census, pace))
    alone = max(me.since + pace.patience, _expects_nodes_until(me, census, pace))
    if (deadline := min([*limits, alone])) > now:
        return Advice(waiting=verdict, wake_at=deadline)
    return Advice(give_back="InTheWay" if limits else "PartlyPlaced", hold=verdict or _GAVE_BACK)


def _never_fits(me: WaitingGang, never: Never | None) -> Waiting | None:
    return Waiting(WaitReason.NEVER_FITS, gang_size=me.demand.quorum.size) if never else None


def _are_rivals(me: WaitingGang, other: WaitingGang, census: Census) -> bool:
    """Whether the other job could fit, and wants some of the same resources on the same nodes."""
    mine, theirs = _resources(me.demand), _resources(other.demand)
    if mine and theirs and mine.isdisjoint(theirs):
        return False
    return census.never(other.demand) is None and census.share_nodes(me.demand, other.demand)


def _resources(demand: Demand) -> set[str]:
    return {name for shape in demand.shapes.values() for name in shape.requests} - {"pods"}


def _expects_nodes_until(me: WaitingGang, census: Census, pace: Pace) -> datetime:
    """Until when more nodes may be on their way. That is past if none came while the gang waited.

    Pools differ in speed by minutes, so the wait follows how long the last node took.
    """
    arrival = census.last_arrival(me.demand)
    if arrival is None or arrival <= me.began:
        return me.began
    return arrival + min(pace.turn + 2 * (arrival - me.began), pace.patience)


def _deadlines(
    me: WaitingGang, rivals: Iterable[WaitingGang], never: Never | None, census: Census, pace: Pace
) -> Iterator[datetime]:
    """For each job that the gang keeps waiting: until when it may."""
    doubling = 1 << min(me.give_backs, 16)
    nodes_expected = _expects_nodes_until(me, census, pace)
    for other in rivals:
        if not census.could_use(other.demand, me.nodes):
            continue
        senior = other.seniority < me.seniority
        if never and other.demand.asks(never.resource):
            hold = pace.grace if me.give_backs else pace.turn
        elif senior and other.nodes:
            hold = pace.grace
        else:
            hold = (pace.grace if senior else pace.turn) * doubling
        # An autoscaler removes the nodes that fall empty, unless a gang as large takes them over.
        takes_over = senior and other.nodes and other.demand.quorum.size >= me.demand.quorum.size
        yield me.since + hold if takes_over else max(me.since + hold, nodes_expected)


def _return(
    me: WaitingGang,
    rivals: Iterable[WaitingGang],
    never: Never | None,
    census: Census,
    now: datetime,
    pace: Pace,
) -> Advice:
    """Whether a gang that gave its pods back may make new ones."""
    verdict = _never_fits(me, never)
    hold = verdict or _GAVE_BACK
    if me.since > now:
        return Advice(hold=hold, wake_at=me.since)
    if never and _expects_nodes_until(me, census, pace) <= now:
        waits = any(other.demand.asks(never.resource) for other in rivals)
    else:
        waits = any(_goes_first(other, me, census, now) for other in rivals)
    # A senior may be stuck on something that nobody here can see, so the wait has a bound.
    if waits and now < (limit := me.since + pace.patience):
        # A gang without pods hears of no new node, so one that needs more looks again soon.
        return Advice(hold=hold, wake_at=min(limit, now + pace.turn) if never else limit)
    return Advice(waiting=verdict)


def _goes_first(other: WaitingGang, me: WaitingGang, census: Census, now: datetime) -> bool:
    """Whether the other is a senior that is being placed, or is about to be."""
    if other.seniority > me.seniority:
        return False
    if other.nodes:
        return census.could_use(me.demand, other.nodes)
    # The other holds no node, and goes first if it is on its way back. One that was refused
    # everywhere is no reason to wait.
    return not other.refused and not (other.gave_back and other.since > now)
