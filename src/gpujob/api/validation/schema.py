"""The resource's OpenAPI schema, read from its types."""

import inspect
from functools import cache

from msgspec import inspect as types

from gpujob.api.model import DNS_SUBDOMAIN, Object
from gpujob.api.names import MAX_NAME_LENGTH
from gpujob.api.types.resource import GpuJob, Metadata
from gpujob.api.validation.core_types import core_schema

PYTHON_TYPE = "x-python-type"
"""The key under which an object's schema holds its class. It is not published."""

_SCALARS: dict[type, Object] = {
    types.StrType: {"type": "string"},
    types.BoolType: {"type": "boolean"},
    types.IntType: {"type": "integer", "format": "int32"},
    types.DateTimeType: {"type": "string", "format": "date-time"},
}

# A CRD may say nothing about metadata but this.
_METADATA = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": MAX_NAME_LENGTH, "pattern": DNS_SUBDOMAIN}
    },
}


@cache
def job_schema() -> Object:
    """The OpenAPI schema of a GpuJob. It is cached, so callers must not change it."""
    return _schema(types.type_info(GpuJob)) | {"required": ["spec"]}


def _schema(node: types.Type) -> Object:
    match node:
        case types.Metadata():
            core_type = (node.extra or {}).get("core")
            schema = core_schema(core_type) if core_type else _schema(node.type)
            return schema | _keywords(node.extra_json_schema or {})
        case types.UnionType():
            (present,) = (t for t in node.types if not isinstance(t, types.NoneType))
            return _schema(present)
        case types.StructType():
            return _METADATA if node.cls is Metadata else _object(node)
        case types.VarTupleType():
            return {"type": "array", "items": _schema(node.item_type)}
        case types.DictType():
            # `svc:` with no value is how people write a plugin that takes no arguments. Unless
            # it has a default, the API server silently drops the entry.
            values: Object = _schema(node.value_type) | {"default": []}
            return {"type": "object", "additionalProperties": values}
        case types.EnumType():
            return _choice([str(member.value) for member in node.cls])
        case types.LiteralType():
            return _choice([str(value) for value in node.values])
    return _SCALARS[type(node)]


def _object(node: types.StructType) -> Object:
    schema: Object = {"type": "object", PYTHON_TYPE: node.cls}
    if node.cls.__doc__:
        schema["description"] = inspect.cleandoc(node.cls.__doc__)
    if node.fields:
        schema["properties"] = {field.encode_name: _schema(field.type) for field in node.fields}
    if required := [field.encode_name for field in node.fields if field.required]:
        schema["required"] = required
    return schema


def _choice(values: list[str]) -> Object:
    return {"type": "string", "enum": values}


def _keywords(given: Object) -> Object:
    keywords = dict(given)
    if key := keywords.pop("keyed_by", None):
        keywords |= {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": [key]}
    if keywords.pop("unique", None):
        keywords["x-kubernetes-list-type"] = "set"
    return keywords
