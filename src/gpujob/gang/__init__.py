"""How a job's pods are placed together: one module for each scheduler, and no I/O.

`choose` picks a back end, whose `arrange(job, state)` says which objects must exist, how a pod
joins them, and why the job waits. `kueue` adds quota to any of them. `turns` stands in where the
scheduler knows no gangs.
"""

from gpujob.api.quorum import has_finished_pods
from gpujob.gang.backend import Backend, GroupPlan, GroupState, Kind, priority_classes
from gpujob.gang.backends.native import parent_of
from gpujob.gang.choice import (
    AUTO,
    BACKENDS,
    NO_GANGS,
    Choice,
    candidates,
    choose,
    choose_offline,
    scheduler_names,
)
from gpujob.gang.report import CONDITION_TYPES, conditions

__all__ = [
    "AUTO",
    "BACKENDS",
    "CONDITION_TYPES",
    "NO_GANGS",
    "Backend",
    "Choice",
    "GroupPlan",
    "GroupState",
    "Kind",
    "candidates",
    "choose",
    "choose_offline",
    "conditions",
    "has_finished_pods",
    "parent_of",
    "priority_classes",
    "scheduler_names",
]
