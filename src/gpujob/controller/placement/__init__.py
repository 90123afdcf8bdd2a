"""The I/O around `gpujob.gang`: what the cluster serves, the schedulers' objects, and rivals."""

from gpujob.controller.placement.placer import Placer
from gpujob.controller.placement.queued_pods import settle_queued_pods

__all__ = ["Placer", "settle_queued_pods"]
