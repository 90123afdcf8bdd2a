"""Compile a controller's scheduling blocks into Kubernetes' Workload API.

A controller embeds the blocks in its own API, describes its object as a tree of `Item`s, and
asks a `Builder` for errors, the Workload and its groups. Nothing here does I/O.
"""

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
from gpujob.workloadbuilder.builder import Builder
from gpujob.workloadbuilder.errors import BuildError, ErrorType, FieldError
from gpujob.workloadbuilder.tree import (
    BlockPaths,
    CompositeInput,
    Config,
    Input,
    Item,
    default_min_count,
)
from gpujob.workloadbuilder.versions import ApiVersion, LostBlock, convert, lost_blocks, pod_link

__all__ = [
    "ApiVersion",
    "BasicPolicy",
    "BlockPaths",
    "BuildError",
    "Builder",
    "CompositeGangPolicy",
    "CompositeInput",
    "CompositeSchedulingPolicy",
    "Config",
    "DisruptAll",
    "DisruptSingle",
    "DisruptionMode",
    "ErrorType",
    "FieldError",
    "GangPolicy",
    "Input",
    "Item",
    "LostBlock",
    "ResourceClaim",
    "SchedulingConstraints",
    "SchedulingPolicy",
    "TopologyConstraint",
    "convert",
    "default_min_count",
    "lost_blocks",
    "pod_link",
]
