"""The job's state machine: `decide(job, observed, now)` returns a plan, and does nothing else."""

from gpujob.api.pods.placement import Placement
from gpujob.lifecycle.decide import decide
from gpujob.lifecycle.plan import Announcement, Observed, Obstacle, Plan, Slot
from gpujob.lifecycle.teardown import suspect_nodes
from gpujob.lifecycle.timings import Timings

__all__ = [
    "Announcement",
    "Observed",
    "Obstacle",
    "Placement",
    "Plan",
    "Slot",
    "Timings",
    "decide",
    "suspect_nodes",
]
