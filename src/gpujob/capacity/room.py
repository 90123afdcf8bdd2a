"""The room that nodes have for pods, and the counts that no packing of them could beat."""

from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal

from gpujob.api.facts.gpus import is_gpu
from gpujob.api.pods.requests import Amounts
from gpujob.capacity.demand import Demand, Shape
from gpujob.capacity.matching import admits, could_admit
from gpujob.capacity.nodes import Node

_NOTHING = Decimal()


class Room:
    """What is left of the nodes in service. With None for `used`, all of every node."""

    def __init__(self, nodes: Sequence[Node], used: Mapping[str, Amounts] | None = None) -> None:
        self.nodes = nodes
        self._used = used or {}
        self._admits = could_admit if used is None else admits
        self._usable: dict[Shape, list[Node]] = {}
        self._places: dict[Shape, dict[str, int]] = {}

    def usable(self, shape: Shape) -> list[Node]:
        """The nodes that would take such a pod if they were empty."""
        if shape not in self._usable:
            large = (node for node in self.nodes if not node.lacks(shape.requests))
            self._usable[shape] = [node for node in large if self._admits(shape.spec, node)]
        return self._usable[shape]

    def pool(self, shapes: Iterable[Shape]) -> list[Node]:
        return list({node.name: node for s in set(shapes) for node in self.usable(s)}.values())

    def free(self, node: Node, resource: str) -> Decimal:
        taken = self._used.get(node.name, {}).get(resource, _NOTHING)
        return max(node.offers(resource) - taken, _NOTHING)

    def places(self, shape: Shape) -> dict[str, int]:
        """How many such pods fit, by each node that has room for some."""
        if shape not in self._places:
            copies = ((node.name, self._copies(shape, node, {})) for node in self.usable(shape))
            self._places[shape] = {name: count for name, count in copies if count}
        return self._places[shape]

    def most(self, demand: Demand) -> dict[str, int]:
        """By task, how many of its pods fit if the other tasks take nothing."""
        return {
            task: min(count, sum(self.places(demand.shapes[task]).values()))
            for task, count in demand.pods.items()
        }

    def scarce(self, demand: Demand) -> str | None:
        """A resource for lack of which no packing holds the quorum. GPUs are named first."""
        asked = {name for shape in demand.shapes.values() for name in shape.requests}
        resources = sorted(asked, key=lambda name: (not is_gpu(name, demand.added_gpus), name))
        if lacking := next((name for name in resources if self._lacks(demand, name)), None):
            return lacking
        most = self.most(demand)
        if demand.quorum.is_met(most):
            return None
        # Each resource may be there, but on different nodes. Name one that is asked for by a task
        # whose pods do not all fit.
        cramped = [task for task, count in demand.pods.items() if most[task] < count]
        return next((n for n in resources if not demand.asks(n).keys().isdisjoint(cramped)), None)

    def packs(self, demand: Demand, pods: Mapping[str, int]) -> bool:
        """Whether these pods, by task, all find a node when the hardest to place go first."""
        taken: dict[str, Amounts] = {}
        for task in sorted(pods, key=lambda t: sum(self.places(demand.shapes[t]).values())):
            shape, left = demand.shapes[task], pods[task]
            for node in self.usable(shape):
                here = taken.setdefault(node.name, {})
                count = min(left, self._copies(shape, node, here))
                here |= {name: here.get(name, 0) + n * count for name, n in shape.requests.items()}
                if not (left := left - count):
                    break
            if left:
                return False
        return True

    def _copies(self, shape: Shape, node: Node, taken: Amounts) -> int:
        asked = shape.requests.items()
        return min(int((self.free(node, name) - taken.get(name, 0)) / n) for name, n in asked)

    def _lacks(self, demand: Demand, resource: str) -> bool:
        """For each size of pod: whether those at least as large are too much, or too many."""
        asks = demand.asks(resource)
        pods = demand.cheapest(asks)
        for size in {asks[task] for task in pods if task in asks}:
            large = [task for task in asks if asks[task] >= size]
            free = [self.free(n, resource) for n in self.pool(demand.shapes[t] for t in large)]
            too_much = sum(asks[task] * pods.get(task, 0) for task in large) > sum(free)
            if too_much or sum(pods.get(t, 0) for t in large) > sum(int(f / size) for f in free):
                return True
        return False
