"""OpenAPI schemas of Kubernetes' own types, from the table that `make generate` writes."""

import json
from functools import cache
from importlib.resources import files

from gpujob.api.model import Object

_TEXT = {"type": "string"}
_TEXT_MAP = {"type": "object", "additionalProperties": _TEXT}

QUANTITY: Object = {"x-kubernetes-preserve-unknown-fields": True}
"""A quantity's schema. It has no type: int-or-string would refuse `cpu: 0.5`, which pods take."""

_LEAVES: dict[str, Object] = {
    "string": _TEXT,
    "boolean": {"type": "boolean"},
    "int32": {"type": "integer", "format": "int32"},
    "int64": {"type": "integer", "format": "int64"},
    "Quantity": QUANTITY,
    "IntOrString": {"x-kubernetes-int-or-string": True},
    "ObjectMeta": {
        "type": "object",
        "properties": {
            "name": _TEXT,
            "generateName": _TEXT,
            "namespace": _TEXT,
            "creationTimestamp": _TEXT,
            "labels": _TEXT_MAP,
            "annotations": _TEXT_MAP,
            "finalizers": {"type": "array", "items": _TEXT},
        },
    },
}

# The API server refuses a rule that goes through a list with no bound.
_BOUNDS: dict[str, Object] = {"[]Container": {"maxItems": 64}}


@cache
def core_schema(name: str) -> Object:
    """The schema of a type such as `PodSpec`. It is cached, so callers must not change it."""
    if name in _LEAVES:
        return _LEAVES[name]
    if name.startswith("[]"):
        return {"type": "array", "items": core_schema(name[2:])} | _BOUNDS.get(name, {})
    if name.startswith("{}"):
        return {"type": "object", "additionalProperties": core_schema(name[2:])}
    fields = _table()[name]
    properties = {field.rstrip("!"): core_schema(kind) for field, kind in fields.items()}
    required = [field.rstrip("!") for field in fields if field.endswith("!")]
    return {"type": "object", "properties": properties} | (
        {"required": required} if required else {}
    )


@cache
def _table() -> dict[str, dict[str, str]]:
    return dict(json.loads(files(__package__).joinpath("core_types.json").read_text()))
