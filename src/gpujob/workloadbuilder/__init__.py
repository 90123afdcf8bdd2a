"""Compile a controller's scheduling blocks into Kubernetes' Workload API."""

from gpujob.workloadbuilder.blocks import (
    BasicPolicy,
    CompositeGangPolicy,
    CompositeSchedulingPolicy,
    DisruptAll,
    DisruptionMode,
    DisruptSingle,
    GangPolicy,
    ResourceClaim,
    SchedulingConstraints,
    SchedulingPolicy,
    TopologyConstraint,
)

__all__ = [
    "BasicPolicy",
    "CompositeGangPolicy",
    "CompositeSchedulingPolicy",
    "DisruptAll",
    "DisruptSingle",
    "DisruptionMode",
    "GangPolicy",
    "ResourceClaim",
    "SchedulingConstraints",
    "SchedulingPolicy",
    "TopologyConstraint",
]
