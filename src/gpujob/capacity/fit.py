"""Whether a demand fits on nodes."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from decimal import Decimal

from gpujob.api.facts.gpus import count_gpus
from gpujob.api.names import GPU
from gpujob.api.pods.requests import Amounts
from gpujob.capacity.demand import Demand, Shape
from gpujob.capacity.matching import unmet_selectors
from gpujob.capacity.nodes import Node
from gpujob.capacity.room import Room
from gpujob.capacity.verdict import Barrier, Busy, Fits, Never, Unknown, Verdict


def fit(
    demand: Demand, nodes: Sequence[Node] | None, used: Mapping[str, Amounts] | None = None
) -> Verdict:
    """Whether the demand fits on the nodes now, only once they are free, or never.

    `used` is what other pods take, by node. `nodes` is None if they may not be listed.
    """
    if nodes is None:
        return Unknown()
    if never := _never(demand, Room(nodes)):
        return never
    if resource := Room(nodes, {}).scarce(demand):
        return Busy(resource, Barrier.OUT_OF_SERVICE)
    room = Room(nodes, used or {})
    if resource := room.scarce(demand):
        return Busy(resource)
    most = room.most(demand)
    pods = demand.quorum.members(sorted(most, key=lambda task: most[task] < demand.pods[task]))
    return Fits() if room.packs(demand, pods) else Unknown()


def fit_gpus(demand: Demand, nodes: int, gpus_per_node: int) -> Verdict:
    """As `fit`, on equal and empty nodes of which only the number of GPUs is known."""
    gpus = {t: count_gpus(s.requests, demand.added_gpus) for t, s in demand.shapes.items()}
    shapes = {t: Shape.of_pod({"resources": {"requests": {GPU: n}}}) for t, n in gpus.items()}
    alike = [Node(name=str(n), allocatable={GPU: Decimal(gpus_per_node)}) for n in range(nodes)]
    return fit(Demand(demand.quorum, shapes), alike)


class Census:
    """The nodes at one time, for many questions. With None, anything might fit anywhere."""

    def __init__(self, nodes: Sequence[Node] | None, taken: datetime) -> None:
        self.taken = taken
        self._room = None if nodes is None else Room(nodes)
        self._names = {node.name for node in nodes or ()}
        self._verdicts: dict[object, Never | None] = {}

    def never(self, demand: Demand) -> Never | None:
        """What `fit` would say, if that is `Never`."""
        key = (repr(demand.quorum), *demand.shapes.values())
        if self._room and key not in self._verdicts:
            self._verdicts[key] = _never(demand, self._room)
        return self._verdicts.get(key)

    def could_use(self, demand: Demand, nodes: frozenset[str]) -> bool:
        """Whether one of these nodes, if empty, would take one of the pods. In doubt, yes."""
        if not (self._room and nodes <= self._names):
            return bool(nodes)
        places = map(self._room.places, demand.shapes.values())
        return any(name in found for found in places for name in nodes)

    def share_nodes(self, one: Demand, other: Demand) -> bool:
        """Whether some node, if empty, would take a pod of either. In doubt, yes."""
        if not self._room:
            return True
        nodes = self._room.pool(one.shapes.values())
        return self.could_use(other, frozenset(node.name for node in nodes))

    def last_arrival(self, demand: Demand) -> datetime | None:
        """When the newest of the nodes that would take one of the pods joined the cluster."""
        nodes = self._room.pool(demand.shapes.values()) if self._room else ()
        return max((node.created for node in nodes if node.created), default=None)


def _never(demand: Demand, room: Room) -> Never | None:
    if not (resource := room.scarce(demand)):
        return None
    if not room.nodes:
        return Never(resource, Barrier.NO_NODES)
    homeless = [task for task, shape in demand.shapes.items() if not room.usable(shape)]
    for task in homeless:
        if not demand.quorum.is_met(demand.pods | {task: 0}) or homeless == list(demand.shapes):
            return Never(resource, _rule(demand.shapes[task], room.nodes), task)
    return Never(resource)


def _rule(shape: Shape, nodes: Sequence[Node]) -> Barrier:
    """Narrows the nodes down, and blames the rule that rules out the last of them."""
    if not (large := [node for node in nodes if not node.lacks(shape.requests)]):
        return Barrier.POD_SIZE
    return Barrier.SELECTOR if all(unmet_selectors(shape.spec, n) for n in large) else Barrier.TAINT
