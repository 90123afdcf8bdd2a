"""Turn the controller's items into nodes whose settings are final."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from gpujob.workloadbuilder.blocks import (
    CompositeSchedulingPolicy,
    DisruptionMode,
    GangPolicy,
    SchedulingPolicy,
)
from gpujob.workloadbuilder.errors import BuildError, join
from gpujob.workloadbuilder.tree import BlockPaths, CompositeInput, Config, Input, Item


@dataclass(frozen=True, slots=True)
class TreeNode:
    """An item with its input as written, its final settings, and its blocks' full paths."""

    item: Item
    written: Config
    resolved: Config
    paths: BlockPaths
    children: tuple[TreeNode, ...]

    @property
    def count_field(self) -> str:
        return "minGroupCount" if self.children else "minCount"

    @property
    def count_path(self) -> str:
        return join(self.paths.scheduling_policy, "gang", self.count_field)


def check_tree(root: Item) -> None:
    """Raise for a tree that no user's input could make right."""
    names = set()
    for item in _walk(root):
        if not item.name:
            raise BuildError("every item needs a name")
        if item.name in names:
            raise BuildError(f"two items are named {item.name!r}")
        names.add(item.name)
        kind, expected = ("has", CompositeInput) if item.children else ("has no", Input)
        if not isinstance(item.input, expected) and _written(item.input) != Config():
            raise BuildError(f"{item.name!r} {kind} children, so it takes {expected.__name__}")


def resolve(item: Item) -> TreeNode:
    """Apply defaults, input and callbacks throughout a tree. Each callback runs once."""
    written = _written(item.input)
    config = apply_defaults(item.defaults, written)
    for callback in item.callbacks:
        config = callback(config)
    config = _without_empty_blocks(config)
    if item.children:
        config = replace(config, resource_claims=())
    relative = item.input.paths
    paths = BlockPaths(
        scheduling_policy=join(item.path, relative.scheduling_policy),
        scheduling_constraints=join(item.path, relative.scheduling_constraints),
        disruption_mode=join(item.path, relative.disruption_mode),
        resource_claims=join(item.path, relative.resource_claims),
    )
    return TreeNode(item, written, config, paths, tuple(map(resolve, item.children)))


def apply_defaults(defaults: Config, written: Config) -> Config:
    """Lay input over defaults. Where a union has both members, the weaker promise wins."""
    written = _without_empty_blocks(written)
    policy, mode = written.scheduling_policy, written.disruption_mode
    if policy and policy.basic:
        policy = SchedulingPolicy(basic=policy.basic)
    if mode and mode.single:
        mode = DisruptionMode(single=mode.single)
    return replace(
        defaults,
        scheduling_policy=policy or defaults.scheduling_policy,
        scheduling_constraints=written.scheduling_constraints or defaults.scheduling_constraints,
        disruption_mode=mode or defaults.disruption_mode,
        resource_claims=written.resource_claims or defaults.resource_claims,
    )


def _walk(item: Item) -> Iterator[Item]:
    yield item
    for child in item.children:
        if not isinstance(child, Item):
            raise BuildError(f"a child of {item.name!r} is {child!r}, not an Item")
        yield from _walk(child)


def _written(blocks: Input | CompositeInput) -> Config:
    """Either kind of input in the one shape that the rest of the library reads."""
    policy = blocks.scheduling_policy
    if isinstance(policy, CompositeSchedulingPolicy):
        gang = GangPolicy(min_count=policy.gang.min_group_count) if policy.gang else None
        policy = SchedulingPolicy(basic=policy.basic, gang=gang)
    return Config(
        scheduling_policy=policy,
        scheduling_constraints=blocks.scheduling_constraints,
        disruption_mode=blocks.disruption_mode,
        resource_claims=tuple(blocks.resource_claims or ()) if isinstance(blocks, Input) else (),
    )


def _without_empty_blocks(config: Config) -> Config:
    policy = config.scheduling_policy
    constraints = config.scheduling_constraints
    mode = config.disruption_mode
    return replace(
        config,
        scheduling_policy=policy if policy and (policy.basic or policy.gang) else None,
        scheduling_constraints=constraints if constraints and constraints.topology else None,
        disruption_mode=mode if mode and (mode.single or mode.all) else None,
        priority_class_name=config.priority_class_name or None,
    )
