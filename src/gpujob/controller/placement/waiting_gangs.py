"""The jobs that wait for room under a scheduler without gangs.

Each job's own pass enters it, from its status and its pods, so a restart rebuilds all of this.
"""

from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from typing import ClassVar
from weakref import WeakValueDictionary

from gpujob.controller.placement.lookups import Nodes
from gpujob.gang.give_back import Advice, Pace, WaitingGang, advise
from gpujob.kube import Client

_CENSUS_LIFE = timedelta(seconds=15)


class WaitingGangs:
    _by_client: ClassVar[WeakValueDictionary[int, "WaitingGangs"]] = WeakValueDictionary()

    def __init__(self, client: Client) -> None:
        self._nodes = Nodes(client)
        self._gangs: dict[str, WaitingGang] = {}
        self._wakers: dict[str, Callable[[], None]] = {}  # Of those whose advice depends on others.

    @classmethod
    def on(cls, client: Client) -> "WaitingGangs":
        """One for each cluster, since jobs of every kind want the same nodes."""
        return cls._by_client.setdefault(id(client), cls(client))

    def enter(self, uid: str, waiting_gang: WaitingGang, wake: Callable[[], None]) -> None:
        before = self._gangs.get(uid)
        self._gangs[uid] = waiting_gang
        self._wakers.pop(uid, None)
        if before is None or _standing(before) != _standing(waiting_gang):
            self._wake_all()
        if waiting_gang.nodes or waiting_gang.aside:
            self._wakers[uid] = wake

    def leave(self, uid: str) -> None:
        self._wakers.pop(uid, None)
        if self._gangs.pop(uid, None):
            self._wake_all()

    async def advise(self, uid: str, now: datetime, pace: Pace) -> tuple[Advice, datetime | None]:
        """Also returns when a newer census is due, which could change the advice."""
        me, nodes = self._gangs[uid], self._nodes
        # While pods are still being placed, no decision is due and the nodes are left alone.
        due: datetime | None = me.since if me.aside else me.since + pace.grace
        if due and due <= now:
            if await nodes.recount(unless_since=max(me.since, now - _CENSUS_LIFE)):
                self._wake_all()
            due = nodes.rested_at if nodes.census.taken < me.since else None
        return advise(me, self._others(uid), nodes.census, now, pace), due

    def _others(self, uid: str) -> Iterator[WaitingGang]:
        return (waiting_gang for other, waiting_gang in self._gangs.items() if other != uid)

    def _wake_all(self) -> None:
        for wake in self._wakers.values():
            wake()


def _standing(waiting_gang: WaitingGang) -> tuple[object, ...]:
    """As much as another job's advice depends on."""
    return waiting_gang.nodes, waiting_gang.refused, waiting_gang.aside, waiting_gang.demand
