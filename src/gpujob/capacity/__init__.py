"""Whether pods fit on nodes and in quotas: one answer for the controller, `why` and the CLI."""

from gpujob.capacity.demand import Demand, stages
from gpujob.capacity.fit import Census, fit, fit_gpus
from gpujob.capacity.nodes import Node, Taint, read_node
from gpujob.capacity.quota import Quota, fit_quota
from gpujob.capacity.verdict import Barrier, Busy, Fits, Never, Unknown, Verdict

__all__ = [
    "Barrier",
    "Busy",
    "Census",
    "Demand",
    "Fits",
    "Never",
    "Node",
    "Quota",
    "Taint",
    "Unknown",
    "Verdict",
    "fit",
    "fit_gpus",
    "fit_quota",
    "read_node",
    "stages",
]
