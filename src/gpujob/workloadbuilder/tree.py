"""The tree in which a controller describes its workload, and how each item's blocks resolve."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from gpujob.workloadbuilder.blocks import (
    CompositeSchedulingPolicy,
    DisruptionMode,
    GangPolicy,
    ResourceClaim,
    SchedulingConstraints,
    SchedulingPolicy,
)


@dataclass(frozen=True, slots=True, kw_only=True)
class Config:
    """One item's settings, as defaults state them and callbacks see them.

    Leaves and composites share this shape: on a composite, `gang.min_count` counts child
    groups, and claims are dropped.
    """

    scheduling_policy: SchedulingPolicy | None = None
    scheduling_constraints: SchedulingConstraints | None = None
    disruption_mode: DisruptionMode | None = None
    resource_claims: tuple[ResourceClaim, ...] = ()
    priority_class_name: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class BlockPaths:
    """Where each block sits in the user's object, relative to its item's path."""

    scheduling_policy: str = "schedulingPolicy"
    scheduling_constraints: str = "schedulingConstraints"
    disruption_mode: str = "disruptionMode"
    resource_claims: str = "resourceClaims"


@dataclass(frozen=True, slots=True, kw_only=True)
class Input:
    """The blocks that the user wrote for a group of pods."""

    scheduling_policy: SchedulingPolicy | None = None
    scheduling_constraints: SchedulingConstraints | None = None
    disruption_mode: DisruptionMode | None = None
    resource_claims: Sequence[ResourceClaim] | None = None
    paths: BlockPaths = BlockPaths()


@dataclass(frozen=True, slots=True, kw_only=True)
class CompositeInput:
    """The blocks that the user wrote for a group of groups."""

    scheduling_policy: CompositeSchedulingPolicy | None = None
    scheduling_constraints: SchedulingConstraints | None = None
    disruption_mode: DisruptionMode | None = None
    paths: BlockPaths = BlockPaths()


@dataclass(frozen=True, slots=True, kw_only=True)
class Item:
    """One template of the Workload: a composite if it has children, else a leaf.

    Each block of `input` that is not empty replaces its default whole. The callbacks then run
    in order. Nothing is inherited from the parent.
    """

    name: str
    path: str = ""
    defaults: Config = Config()
    input: Input | CompositeInput = Input()
    callbacks: Sequence[Callable[[Config], Config]] = ()
    children: Sequence[Item] = ()


def default_min_count(count: int) -> Callable[[Config], Config]:
    """A callback that gives a gang this size, unless it already has one."""

    def fill(config: Config) -> Config:
        policy = config.scheduling_policy
        if policy is None or policy.gang is None or policy.gang.min_count is not None:
            return config
        sized = SchedulingPolicy(basic=policy.basic, gang=GangPolicy(min_count=count))
        return replace(config, scheduling_policy=sized)

    return fill
