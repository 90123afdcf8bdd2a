"""Which nodes a pod may use, by the scheduler's rules for selectors, affinity and taints."""

from collections.abc import Mapping

from gpujob.api.model import Object
from gpujob.capacity.nodes import Node, Taint


def unmet_selectors(spec: Object, node: Node) -> dict[str, str]:
    """The pod's requirements that the node does not meet, as text, by the label concerned."""
    unmet = {
        key: f"{key}={value}"
        for key, value in (spec.get("nodeSelector") or {}).items()
        if node.labels.get(key) != value
    }
    if spec.get("nodeName", node.name) not in ("", node.name):
        unmet["nodeName"] = f"nodeName={spec['nodeName']}"
    affinity = (spec.get("affinity") or {}).get("nodeAffinity") or {}
    required = affinity.get("requiredDuringSchedulingIgnoredDuringExecution") or {}
    # Any one term will do, so the nearest miss is the one to report.
    misses = [_unmet_in(term, node) for term in required.get("nodeSelectorTerms") or ()]
    return unmet | min(misses, key=len, default={})


def untolerated(spec: Object, node: Node) -> list[Taint]:
    tolerations = spec.get("tolerations") or ()
    return [
        taint
        for taint in node.taints
        if taint.effect != "PreferNoSchedule" and not any(_tolerates(t, taint) for t in tolerations)
    ]


def admits(spec: Object, node: Node) -> bool:
    return not (node.trouble or unmet_selectors(spec, node) or untolerated(spec, node))


def could_admit(spec: Object, node: Node) -> bool:
    """Whether the node's labels and taints allow the pod, once the node is in service."""
    return not unmet_selectors(spec, node) and all(t.is_passing for t in untolerated(spec, node))


def _unmet_in(term: Object, node: Node) -> dict[str, str]:
    subjects = {"matchExpressions": node.labels, "matchFields": {"metadata.name": node.name}}
    rules = [(rule, values) for kind, values in subjects.items() for rule in term.get(kind) or ()]
    if not rules:
        return {"nodeSelectorTerms": "an empty term, which matches nothing"}
    return {
        rule["key"]: " ".join([rule["key"], rule["operator"], *rule.get("values", ())])
        for rule, values in rules
        if not _holds(rule, values)
    }


def _holds(rule: Object, labels: Mapping[str, str]) -> bool:
    value, listed = labels.get(rule["key"]), list(rule.get("values") or ())
    match str(rule["operator"]):
        case "In" | "NotIn" as operator:
            return (value in listed) == (operator == "In")
        case "Exists" | "DoesNotExist" as operator:
            return (value is not None) == (operator == "Exists")
        case operator:
            try:
                difference = int(value or "") - int(listed[0])
            except (ValueError, IndexError):
                return False
            return difference > 0 if operator == "Gt" else difference < 0


def _tolerates(toleration: Object, taint: Taint) -> bool:
    any_value = (toleration.get("operator") or "Equal") != "Equal"  # In doubt, Gt and Lt too.
    return (
        toleration.get("effect", "") in ("", taint.effect)
        and toleration.get("key", "") in ("", taint.key)
        and (any_value or toleration.get("value", "") == taint.value)
    )
