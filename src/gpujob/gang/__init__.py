"""How a job's pods are placed together, with no I/O.

`needs` names the reads, `plan` says what their answers mean for the lifecycle, and `groups` gives
the writes once that has chosen a status. Each scheduler is a module of `backends`, and each
system that adds quota to them a module of `admission`. `give_back` stands in where the scheduler
knows no gangs.
"""

from gpujob.gang.backend import Backend, GroupPlan, GroupState
from gpujob.gang.choice import AUTO
from gpujob.gang.conditions import CONDITION_TYPES
from gpujob.gang.kinds import Kind, Queues, QueueUsage
from gpujob.gang.observe import GangState, needs, reservations
from gpujob.gang.planning import (
    GangPlan,
    Groups,
    first_groups,
    groups,
    plan,
    previews,
    quota_patches,
    unreadable,
)
from gpujob.gang.registry import (
    ADMISSION_LABELS,
    ADMISSIONS,
    BACKENDS,
    admissions,
    queues_of,
    read_pod,
)

__all__ = [
    "ADMISSIONS",
    "ADMISSION_LABELS",
    "AUTO",
    "BACKENDS",
    "CONDITION_TYPES",
    "Backend",
    "GangPlan",
    "GangState",
    "GroupPlan",
    "GroupState",
    "Groups",
    "Kind",
    "QueueUsage",
    "Queues",
    "admissions",
    "first_groups",
    "groups",
    "needs",
    "plan",
    "previews",
    "queues_of",
    "quota_patches",
    "read_pod",
    "reservations",
    "unreadable",
]
