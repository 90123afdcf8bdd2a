"""Validate a resolved tree, parents first. Holds the semantic layer, which is always on."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from gpujob.workloadbuilder import limits
from gpujob.workloadbuilder.errors import ErrorType, FieldError
from gpujob.workloadbuilder.resolution import TreeNode
from gpujob.workloadbuilder.structure import gang_size, members, structural_errors
from gpujob.workloadbuilder.updates import frozen_errors


@dataclass(frozen=True, slots=True)
class Validator:
    policies: Collection[str]
    disruption_modes: Collection[str]
    structural: bool

    def errors(self, node: TreeNode, old: TreeNode | None, depth: int = 1) -> Iterator[FieldError]:
        if self.structural:
            yield from structural_errors(node, node.written, old.written if old else None)
        yield from self._choice_errors(node)
        yield from _supplied_value_errors(node)
        yield from _template_errors(node, depth)
        if old:
            yield from frozen_errors(node, old)
        old_children = {child.item.name: child for child in old.children} if old else {}
        for child in node.children:
            yield from self.errors(child, old_children.get(child.item.name), depth + 1)

    def _choice_errors(self, node: TreeNode) -> Iterator[FieldError]:
        policies = members(node.resolved.scheduling_policy)
        modes = members(node.resolved.disruption_mode)
        yield from _denied(policies, self.policies, node.paths.scheduling_policy)
        yield from _denied(modes, self.disruption_modes, node.paths.disruption_mode)
        if "basic" in policies and "all" in modes:
            message = "all needs the gang scheduling policy, not basic"
            yield FieldError(ErrorType.INVALID, node.paths.disruption_mode, message)


def _denied(chosen: list[str], allowed: Collection[str], path: str) -> Iterator[FieldError]:
    advice = f"use {' or '.join(sorted(allowed))}" if allowed else "leave this unset"
    for choice in chosen:
        if choice not in allowed:
            yield FieldError(ErrorType.FORBIDDEN, path, f"{choice} is not supported: {advice}")


def _supplied_value_errors(node: TreeNode) -> Iterator[FieldError]:
    """What defaults and callbacks got wrong. No schema sees their values."""
    # The input's own faults belong to the structural layer, which may be off or may excuse them.
    from_input = set(structural_errors(node, node.written))
    yield from (e for e in structural_errors(node, node.resolved) if e not in from_input)
    if (name := node.resolved.priority_class_name) is not None:
        for problem in limits.SUBDOMAIN.problems(name):
            message = f"priority class {name!r} {problem}"
            yield FieldError(ErrorType.INVALID, node.item.path, message)


def _template_errors(node: TreeNode, depth: int) -> Iterator[FieldError]:
    name, path = node.item.name, node.item.path
    for problem in limits.LABEL.problems(name):
        yield FieldError(ErrorType.INVALID, path, f"group name {name!r} {problem}")
    # Only where the limit is crossed: everything below it would say the same.
    if depth == limits.MAX_DEPTH + 1:
        message = f"groups can nest at most {limits.MAX_DEPTH} levels deep"
        yield FieldError(ErrorType.INVALID, path, message)
    if not node.children:
        return
    total = len(node.children)
    leaves = sum(not child.children for child in node.children)
    for kind, count in (("pod groups", leaves), ("composite groups", total - leaves)):
        if count > limits.MAX_TEMPLATES:
            message = f"must hold at most {limits.MAX_TEMPLATES} {kind}, not {count}"
            yield FieldError(ErrorType.TOO_MANY, path, message)
    if (gang_size(node.resolved) or 0) > total:
        message = f"must be at most the number of child groups, {total}"
        yield FieldError(ErrorType.INVALID, node.count_path, message)
