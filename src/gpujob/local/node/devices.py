"""Handing a node's GPUs to containers."""

from collections.abc import Sequence

from gpujob.api.units import parse_quantity
from gpujob.local.gpus import Gpu
from gpujob.local.node.changes import ChangeNotifier
from gpujob.local.node.objects import PodSpec


def gpu_shares(spec: PodSpec, resource: str) -> dict[str, range]:
    """Divide the pod's GPUs among its containers. An init container's are reused after it."""
    shares, taken = {}, 0
    for position, container in enumerate((*spec.init_containers, *spec.containers)):
        count = int(parse_quantity(container.resources.limits.get(resource, "0")))
        shares[container.name] = range(taken, taken + count)
        if position >= len(spec.init_containers) or container.restart_policy == "Always":
            taken += count
    return shares


class GpuPool:
    def __init__(self, gpus: Sequence[Gpu], resource: str) -> None:
        self.resource = resource
        self.capacity = len(gpus)
        self._free = list(gpus)
        self._returned = ChangeNotifier()

    async def take(self, count: int) -> list[Gpu]:
        """Take GPUs, waiting if need be: a pod that was deleted by force may still hold them."""
        await self._returned.until(lambda: len(self._free) >= count)
        self._free.sort(key=lambda gpu: gpu is None)  # Real ones first.
        taken, self._free = self._free[:count], self._free[count:]
        return taken

    def give_back(self, gpus: Sequence[Gpu]) -> None:
        self._free += gpus
        self._returned.announce()
