"""Write and search the templates in a Workload's spec."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import msgspec

from gpujob.workloadbuilder.errors import BuildError
from gpujob.workloadbuilder.resolution import TreeNode

LEAVES = "podGroupTemplates"
COMPOSITES = "compositePodGroupTemplates"


class Template(NamedTuple):
    """A template and its place in the Workload."""

    name: str
    fields: Mapping[str, Any]
    composite: bool
    parent: str | None


def compile_templates(nodes: Iterable[TreeNode]) -> dict[str, Any]:
    """The template lists for a Workload's spec, or for the composite that holds `nodes`."""
    lists: dict[str, Any] = {}
    for node in nodes:
        lists.setdefault(COMPOSITES if node.children else LEAVES, []).append(_compile(node))
    return lists


def walk_templates(holder: Mapping[str, Any], parent: str | None = None) -> Iterator[Template]:
    """Every template under a Workload's spec, each composite before what it holds."""
    for fields in holder.get(LEAVES) or ():
        yield Template(fields["name"], fields, composite=False, parent=parent)
    for fields in holder.get(COMPOSITES) or ():
        yield Template(fields["name"], fields, composite=True, parent=parent)
        yield from walk_templates(fields, fields["name"])


def _compile(node: TreeNode) -> dict[str, Any]:
    config = node.resolved
    template: dict[str, Any] = {"name": node.item.name, "schedulingPolicy": _policy(node)}
    if config.scheduling_constraints:
        topology = config.scheduling_constraints.topology or ()
        template["schedulingConstraints"] = {"topology": msgspec.to_builtins(list(topology))}
    if config.disruption_mode:
        template["disruptionMode"] = {"all" if config.disruption_mode.all else "single": {}}
    if config.resource_claims:
        template["resourceClaims"] = msgspec.to_builtins(list(config.resource_claims))
    if config.priority_class_name:
        template["priorityClassName"] = config.priority_class_name
    return template | compile_templates(node.children)


def _policy(node: TreeNode) -> dict[str, Any]:
    policy = node.resolved.scheduling_policy
    if policy is None or policy.gang is None:
        return {"basic": {}}
    if policy.gang.min_count is None:
        raise BuildError(f"gang {node.item.name!r} has no size: nothing set {node.count_path}")
    return {"gang": {node.count_field: policy.gang.min_count}}
