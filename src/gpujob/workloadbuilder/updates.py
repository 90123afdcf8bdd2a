"""What an update may change: the size of a leaf's gang, and nothing else."""

from collections.abc import Iterator
from dataclasses import replace

from gpujob.workloadbuilder.blocks import GangPolicy, SchedulingPolicy
from gpujob.workloadbuilder.errors import ErrorType, FieldError
from gpujob.workloadbuilder.resolution import TreeNode, apply_defaults
from gpujob.workloadbuilder.tree import Config

_BLOCKS = ("scheduling_policy", "scheduling_constraints", "disruption_mode", "resource_claims")


def frozen_errors(new: TreeNode, old: TreeNode) -> Iterator[FieldError]:
    """The forbidden changes to one item and to its set of children."""
    # An old item may be given as input alone. It then says nothing of what the controller added.
    complete = old.item.defaults != Config() or bool(old.item.callbacks)
    pairs = [(apply_defaults(Config(), new.written), apply_defaults(Config(), old.written))]
    if complete:
        pairs.append((new.resolved, old.resolved))
    if not new.children:
        pairs = [(_unsized(now), _unsized(before)) for now, before in pairs]

    def changed(field: str) -> bool:
        return any(getattr(now, field) != getattr(before, field) for now, before in pairs)

    for block in filter(changed, _BLOCKS):
        resizable = block == "scheduling_policy" and not new.children
        message = "is immutable, except for gang.minCount" if resizable else "is immutable"
        yield FieldError(ErrorType.INVALID, getattr(new.paths, block), message)
    if changed("priority_class_name"):
        yield FieldError(ErrorType.INVALID, new.item.path, "the priority class is immutable")
    yield from _membership_errors(new, old)


def _membership_errors(new: TreeNode, old: TreeNode) -> Iterator[FieldError]:
    removed = dict.fromkeys(child.item.name for child in old.children)
    for child in new.children:
        if child.item.name in removed:
            del removed[child.item.name]
        else:
            message = f"group {child.item.name!r} cannot be added after creation"
            yield FieldError(ErrorType.FORBIDDEN, child.item.path, message)
    for name in removed:
        message = f"group {name!r} cannot be removed after creation"
        yield FieldError(ErrorType.FORBIDDEN, new.item.path, message)


def _unsized(config: Config) -> Config:
    policy = config.scheduling_policy
    if policy is None or policy.gang is None:
        return config
    unsized = SchedulingPolicy(basic=policy.basic, gang=GangPolicy())
    return replace(config, scheduling_policy=unsized)
