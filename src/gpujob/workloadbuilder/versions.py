"""Rewrite the builder's 1.37 objects for the version that a cluster serves."""

import hashlib
from collections.abc import Mapping
from copy import deepcopy
from enum import StrEnum
from typing import Any, NamedTuple

from gpujob.workloadbuilder import limits
from gpujob.workloadbuilder.errors import BuildError
from gpujob.workloadbuilder.templates import LEAVES, walk_templates


class ApiVersion(StrEnum):
    """The versions of the Workload API, best first."""

    V1BETA1 = "scheduling.k8s.io/v1beta1"  # Kubernetes 1.37
    V1ALPHA3 = "scheduling.k8s.io/v1alpha3"  # 1.37
    V1ALPHA2 = "scheduling.k8s.io/v1alpha2"  # 1.36
    V1ALPHA1 = "scheduling.k8s.io/v1alpha1"  # 1.35


class LostBlock(NamedTuple):
    """A block of a template that an older version cannot carry."""

    template: str
    block: str


_CURRENT = (ApiVersion.V1BETA1, ApiVersion.V1ALPHA3)
_ALPHA2_MODES = {"single": "Pod", "all": "PodGroup"}
_GROUPING = ("schedulingPolicy", "schedulingConstraints", "disruptionMode")
_LOST_FROM_LEAVES = {
    ApiVersion.V1ALPHA2: ("preemptionPolicy",),
    ApiVersion.V1ALPHA1: (
        "schedulingConstraints",
        "disruptionMode",
        "resourceClaims",
        "priorityClassName",
        "preemptionPolicy",
    ),
}
# These ask for what happens anyway, so dropping them loses nothing.
_HARMLESS: tuple[object, ...] = (None, {"basic": {}}, {"single": {}})


def convert(obj: Mapping[str, Any], version: ApiVersion) -> dict[str, Any] | None:
    """A built Workload or group as `version` spells it, or None if that version lacks the kind.

    Before 1.37 there are no composites, so their leaves are lifted to the top. `lost_blocks`
    says what that and the rest of the rewriting drop.
    """
    kind = obj["kind"]
    converted = deepcopy(dict(obj))
    if kind == "CompositePodGroup":
        return converted if version in _CURRENT else None
    converted["apiVersion"] = str(version)
    if version in _CURRENT:
        return converted
    if kind == "Workload":
        return converted | {"spec": _older_workload_spec(converted["spec"], version)}
    if version == ApiVersion.V1ALPHA2:
        return converted | {"spec": _alpha2_fields(converted["spec"])}
    return None


def lost_blocks(workload: Mapping[str, Any], version: ApiVersion) -> list[LostBlock]:
    """What `convert` drops from a built Workload, and so from its groups."""
    if version in _CURRENT:
        return []
    return [
        LostBlock(template.name, block)
        for template in walk_templates(workload["spec"])
        for block in (_GROUPING if template.composite else _LOST_FROM_LEAVES[version])
        if template.fields.get(block) not in _HARMLESS
    ]


def pod_link(group: Mapping[str, Any], version: ApiVersion = ApiVersion.V1BETA1) -> dict[str, Any]:
    """The fields of a pod's spec that make it a member of a built, unconverted PodGroup."""
    name = group["metadata"]["name"]
    if version != ApiVersion.V1ALPHA1:
        return {"schedulingGroup": {"podGroupName": name}}
    # 1.35 has no PodGroup: a key tells apart the gangs of one template, and it must be a label.
    if any(limits.LABEL.problems(name)):
        name = hashlib.sha256(name.encode()).hexdigest()[:32]
    reference = group["spec"]["workloadRef"]
    return {
        "workloadRef": {
            "name": reference["workloadName"],
            "podGroup": reference["templateName"],
            "podGroupReplicaKey": name,
        }
    }


def current_spec(workload: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of the spec of a Workload of any version, as 1.37 spells it."""
    spec: dict[str, Any] = deepcopy(dict(workload["spec"]))
    if groups := spec.pop("podGroups", None):
        spec[LEAVES] = [{"name": g["name"], "schedulingPolicy": g["policy"]} for g in groups]
    for template in spec.get(LEAVES) or ():
        for mode, spelling in _ALPHA2_MODES.items():
            if template.get("disruptionMode") == spelling:
                template["disruptionMode"] = {mode: {}}
    return spec


def _older_workload_spec(spec: Mapping[str, Any], version: ApiVersion) -> dict[str, Any]:
    leaves = [t for t in walk_templates(spec) if not t.composite]
    if len(leaves) > limits.MAX_TEMPLATES:
        raise BuildError(
            f"{version} holds at most {limits.MAX_TEMPLATES} pod groups, not {len(leaves)}"
        )
    older = {"controllerRef": spec["controllerRef"]} if "controllerRef" in spec else {}
    if version == ApiVersion.V1ALPHA2:
        return older | {LEAVES: [_alpha2_fields(leaf.fields) for leaf in leaves]}
    groups = [{"name": leaf.name, "policy": leaf.fields["schedulingPolicy"]} for leaf in leaves]
    return older | {"podGroups": groups}


def _alpha2_fields(fields: Mapping[str, Any]) -> dict[str, Any]:
    """A leaf template or a PodGroup's spec, as 1.36 spells it."""
    dropped = ("parentCompositePodGroupName", *_LOST_FROM_LEAVES[ApiVersion.V1ALPHA2])
    older = {key: value for key, value in fields.items() if key not in dropped}
    if mode := older.get("disruptionMode"):
        older["disruptionMode"] = _ALPHA2_MODES["all" if "all" in mode else "single"]
    if reference := older.pop("workloadRef", None):
        older["podGroupTemplateRef"] = {
            "workload": {
                "workloadName": reference["workloadName"],
                "podGroupTemplateName": reference["templateName"],
            }
        }
    return older
