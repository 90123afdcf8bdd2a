"""The CustomResourceDefinition."""

from gpujob.api.model import Object
from gpujob.api.names import GROUP, KIND, PLURAL, VERSION
from gpujob.api.validation.immutable import update_rules
from gpujob.api.validation.rules import RULES, Rule
from gpujob.api.validation.schema import PYTHON_TYPE, job_schema

_COLUMNS = [
    {"name": "GPUs", "type": "integer", "jsonPath": ".status.gpus"},
    {"name": "Phase", "type": "string", "jsonPath": ".status.phase"},
    {"name": "Retries", "type": "integer", "jsonPath": ".status.retryCount"},
    {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
    {"name": "Message", "type": "string", "jsonPath": ".status.message", "priority": 1},
]


def crd() -> Object:
    version = {
        "name": VERSION,
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "additionalPrinterColumns": _COLUMNS,
        "schema": {"openAPIV3Schema": _published(job_schema())},
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{PLURAL}.{GROUP}"},
        "spec": {
            "group": GROUP,
            "scope": "Namespaced",
            "names": {
                "kind": KIND,
                "plural": PLURAL,
                "singular": KIND.lower(),
                "shortNames": ["gj"],
            },
            "versions": [version],
        },
    }


def _published(schema: Object) -> Object:
    """A copy of the schema for the CRD, with CEL rules in place of each Python type."""
    result = dict(schema)
    kind = result.pop(PYTHON_TYPE, None)
    for key in ("items", "additionalProperties"):
        if key in schema:
            result[key] = _published(schema[key])
    if "properties" in schema:
        result["properties"] = {name: _published(s) for name, s in schema["properties"].items()}
    for rule in [*RULES.get(kind, []), *update_rules(kind)]:
        first, _, rest = rule.field.partition(".")
        place, path = (result["properties"][first], rest) if rule.on_field else (result, rule.field)
        place.setdefault("x-kubernetes-validations", []).append(_validation(rule, path))
    return result


def _validation(rule: Rule, path: str) -> Object:
    validation: Object = {"rule": rule.cel, "message": rule.message}
    if path:
        validation["fieldPath"] = f".{path}"
    if rule.also_on_create:
        validation["optionalOldSelf"] = True
    return validation
