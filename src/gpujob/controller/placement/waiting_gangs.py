"""The jobs that wait for room, to which a partly placed gang may have to yield.

Each job's own pass enters it, from its status and its pods, so a restart rebuilds all of this.
"""

from collections.abc import Callable
from datetime import datetime
from typing import ClassVar
from weakref import WeakValueDictionary

from gpujob.controller.placement.lookups import Nodes
from gpujob.gang.give_back import WaitingGang
from gpujob.gang.reads import Rivals
from gpujob.kube import Client


class WaitingGangs:
    _by_client: ClassVar[WeakValueDictionary[int, "WaitingGangs"]] = WeakValueDictionary()

    def __init__(self, client: Client) -> None:
        self._nodes = Nodes(client)
        self._gangs: dict[str, WaitingGang] = {}
        self._wakers: dict[str, Callable[[], None]] = {}  # Of those whose advice depends on others.

    @classmethod
    def on(cls, client: Client) -> "WaitingGangs":
        """The instance for a cluster. Jobs of every kind share it, as they want the same nodes."""
        return cls._by_client.setdefault(id(client), cls(client))

    def enter(self, uid: str, waiting_gang: WaitingGang, wake: Callable[[], None]) -> None:
        """Register a waiting gang. If that is news to the others, they are woken."""
        before = self._gangs.get(uid)
        self._gangs[uid] = waiting_gang
        self._wakers.pop(uid, None)
        if before is None or _what_rivals_see(before) != _what_rivals_see(waiting_gang):
            self._wake_all()
        if waiting_gang.nodes or waiting_gang.gave_back:
            self._wakers[uid] = wake

    def leave(self, uid: str) -> None:
        self._wakers.pop(uid, None)
        if self._gangs.pop(uid, None):
            self._wake_all()

    async def rivals(self, now: datetime, census_since: datetime | None) -> Rivals:
        if census_since and await self._nodes.recount(now, unless_since=census_since):
            self._wake_all()
        return Rivals(self._gangs, self._nodes.census, self._nodes.rested_at)

    def _wake_all(self) -> None:
        for wake in self._wakers.values():
            wake()


def _what_rivals_see(waiting_gang: WaitingGang) -> tuple[object, ...]:
    """The part of a waiting gang that other jobs' decisions depend on."""
    return waiting_gang.nodes, waiting_gang.refused, waiting_gang.gave_back, waiting_gang.demand
