"""Who yields, when a scheduler without gangs has placed parts of several.

A gang holds its part for as long as that harms nobody, because an autoscaler adds nodes only for
pods that stay pending. Otherwise it gives all its pods back, and returns behind its seniors.

    In the way of                   It holds for
    nobody                          `patience`
    juniors only                    `turn`, doubled each time
    a senior that holds nothing     `grace`, doubled each time
    a senior that holds a part      `grace`

So the most senior gang that fits soon has the room to itself, and its turns grow until it goes
through. A gang that is too big for the cluster yields to anyone after `grace`, and nobody to it.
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
from gpujob.capacity import Census, Demand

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
    since: datetime
    """When it last made progress, or else when it may return."""
    give_backs: int
    gave_back: bool
    """Whether it gave its pods back, and has made no new ones."""

    def decides_at(self, pace: Pace) -> datetime:
        """Before then it neither gives back nor returns, whatever the others do."""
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
    """`pods` are the live ones of this attempt. None if the job does not wait for room."""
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
    name = f"{job.namespace}/{job.name}"
    return WaitingGang(
        name=name,
        seniority=(-priority, born, name),
        demand=Demand.of(job, quorum),
        nodes=frozenset(pod.node for pod in placed) if forming else frozenset(),
        refused=refused,
        since=given.retry_at if given and not pods else progress,
        give_backs=given.count if given else 0,
        gave_back=bool(given and not pods),
    )


def advise(
    me: WaitingGang, others: Iterable[WaitingGang], census: Census, now: datetime, pace: Pace
) -> Advice:
    too_big = census.never(me.demand) is not None
    verdict = Waiting(WaitReason.NEVER_FITS, gang_size=me.demand.quorum.size) if too_big else None
    viable = (other for other in others if census.never(other.demand) is None)
    if me.gave_back:
        return _return(me, viable, verdict, census, now, pace)
    if not (me.nodes and me.refused):
        return Advice(waiting=verdict)
    holds = list(_hold_limits(me, viable, too_big, census, pace))
    if (deadline := me.since + min([*holds, pace.patience])) > now:
        return Advice(waiting=verdict, wake_at=deadline)
    return Advice(give_back="InTheWay" if holds else "PartlyPlaced", hold=verdict or _GAVE_BACK)


def _hold_limits(
    me: WaitingGang, viable: Iterable[WaitingGang], too_big: bool, census: Census, pace: Pace
) -> Iterator[timedelta]:
    """For each job that the gang keeps waiting: how long it may."""
    doubling = 1 << min(me.give_backs, 16)
    for other in viable:
        if not census.could_use(other.demand, me.nodes):
            continue
        senior = other.seniority < me.seniority
        if too_big or (senior and other.nodes):
            yield pace.grace
        else:
            yield (pace.grace if senior else pace.turn) * doubling


def _return(
    me: WaitingGang,
    viable: Iterable[WaitingGang],
    verdict: Waiting | None,
    census: Census,
    now: datetime,
    pace: Pace,
) -> Advice:
    hold = verdict or _GAVE_BACK
    if me.since > now:
        return Advice(hold=hold, wake_at=me.since)
    # A senior may be stuck on something that nobody here can see, so the wait has a bound.
    limit = me.since + pace.patience
    if now < limit and any(verdict or _goes_first(other, me, census, now) for other in viable):
        # New nodes announce themselves only to pods, and a gang that needs them has none now.
        return Advice(hold=hold, wake_at=min(limit, now + pace.turn) if verdict else limit)
    return Advice(waiting=verdict)


def _goes_first(other: WaitingGang, me: WaitingGang, census: Census, now: datetime) -> bool:
    if other.seniority > me.seniority:
        return False
    if other.nodes:
        return census.could_use(me.demand, other.nodes)
    # It is on its way back. One that was refused everywhere is no reason to wait.
    return not other.refused and not (other.gave_back and other.since > now)
