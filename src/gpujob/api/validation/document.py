"""Checks a document against a schema as the API server would, finding all mistakes at once."""

import json
import re
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from functools import cache
from typing import Any

import msgspec

from gpujob.api.model import MOST_SHOWN, PATTERN_NAMES, InvalidJob, Mistake, Object, shortened
from gpujob.api.types.resource import GpuJob
from gpujob.api.units import parse_quantity
from gpujob.api.validation.common_mistakes import elsewhere, meant
from gpujob.api.validation.core_types import QUANTITY
from gpujob.api.validation.metadata import METADATA, as_written, example_name
from gpujob.api.validation.rules import RULES
from gpujob.api.validation.schema import PYTHON_TYPE, job_schema

Path = tuple[str | int, ...]

_TYPES: dict[str, tuple[type, str]] = {
    "object": (dict, "a mapping"),
    "array": (list, "a list"),
    "string": (str, "text"),
    "integer": (int, "a whole number"),
    "boolean": (bool, "true or false"),
}
_NAME = ("metadata", "name")
_LONGEST_SHOWN = 70
_INTEGER_BITS = {"int32": 31, "int64": 63}


def parse_job(document: Object) -> GpuJob:
    """The job that a document asks for, without any status. Raises `InvalidJob`."""
    schema = document_schema()
    document = without_nulls({**document, "status": None}, schema)
    if mistakes := check_job(document, schema):
        raise InvalidJob(*mistakes)
    try:
        return msgspec.convert(document, GpuJob)
    except msgspec.ValidationError as error:  # The schema is lax about what a server sets.
        raise InvalidJob(Mistake(("metadata",), str(error))) from error


def as_submitted(document: Object) -> Object:
    """A copy that can be created, even of a job that was read from a cluster."""
    result: Object = without_nulls({**document, "status": None}, document_schema())
    if isinstance(metadata := result.get("metadata"), dict):
        result["metadata"] = as_written(metadata)
    return result


@cache
def document_schema() -> Object:
    """The CRD's schema plus that of the metadata. It is cached, so callers must not change it."""
    schema = job_schema()
    return schema | {"properties": schema["properties"] | {"metadata": METADATA}}


def check_job(document: Object, schema: Object) -> list[Mistake]:
    """Like `check`, but a job that has only a generateName is judged by the name it would get."""
    metadata = document.get("metadata", {})
    match metadata:
        case {"generateName": str(prefix)} if prefix and not metadata.get("name"):
            named = document | {"metadata": metadata | {"name": example_name(prefix)}}
            return [
                m.at(("metadata", "generateName")) if m.path == _NAME else m
                for m in check(named, schema)
            ]
    return list(check(document | {"metadata": metadata}, schema))


def without_nulls(value: Any, schema: Object) -> Any:
    """A copy in which null fields are dropped or set to their default, as the API server does."""
    if isinstance(value, list):
        return [without_nulls(item, schema.get("items", {})) for item in value]
    if not isinstance(value, dict):
        return value
    result = {}
    for key, item in value.items():
        item_schema = schema.get("properties", {}).get(key) or schema.get("additionalProperties")
        if item is None and item_schema:
            if "default" in item_schema:
                result[key] = item_schema["default"]
        else:
            result[key] = without_nulls(item, item_schema or {})
    return result


def check(value: Any, schema: Object, path: Path = ()) -> Iterator[Mistake]:
    """Yield every way in which a value breaks a schema or its rules."""
    if problem := _wrong_type(value, schema):
        yield Mistake(path, problem)
    elif "type" in schema:
        yield from (Mistake(path, problem) for problem in _past_limits(value, schema))
        if isinstance(value, list) and not _is_too_long(value, schema):
            yield from _check_list(value, schema, path)
        elif isinstance(value, dict):
            yield from _check_mapping(value, schema, path)


def suggestion(word: str, known: Iterable[str]) -> str:
    """A remark that offers the nearest known word, or nothing if none is near."""
    by_lower_case = {name.lower(): name for name in known}
    nearest = get_close_matches(word[:_LONGEST_SHOWN].lower(), by_lower_case, n=1)
    return f"; did you mean {by_lower_case[nearest[0]]}?" if nearest else ""


def _wrong_type(value: Any, schema: Object) -> str | None:
    if schema is QUANTITY:
        try:
            return "must not be negative" if parse_quantity(value) < 0 else None
        except ValueError as error:
            return str(error)
    if schema.get("x-kubernetes-int-or-string"):
        return (
            None if type(value) in (int, str) else f"must be a number or text, not {_show(value)}"
        )
    if "type" not in schema:
        return None
    expected, name = _TYPES[schema["type"]]
    if type(value) is expected:
        return None
    return f"must be {name}, not {_show(value)}{_remedy(value, schema)}"


def _remedy(value: Any, schema: Object) -> str:
    """A hint on how to write a value of the wrong type, if there is one that the schema accepts."""

    def passes(candidate: object) -> bool:
        has_type = type(candidate) is _TYPES[schema["type"]][0]
        return has_type and not any(check(candidate, schema))

    if isinstance(value, int | float) and passes(json.dumps(value)):
        return "; put it in quotes"
    is_quoted = isinstance(value, str) and re.fullmatch(r"0|[1-9][0-9]{0,18}|true|false", value)
    if is_quoted and passes(json.loads(value)):
        return "; remove the quotes"
    for candidate in filter(passes, filter(None, meant(value, schema))):
        text = json.dumps(candidate, ensure_ascii=False, default=str)
        return f"; write {shortened(text, 3 * _LONGEST_SHOWN)}"
    return ""


def _past_limits(value: Any, schema: Object) -> Iterator[str]:
    if type(value) is int:
        span = 2 ** _INTEGER_BITS.get(schema.get("format", ""), 63)
        if value < (minimum := schema.get("minimum", -span)):
            yield f"must be at least {minimum}, not {value}"
        if value > (maximum := schema.get("maximum", span - 1)):
            yield f"must be at most {maximum}, not {value}"
    for suffix, unit in (("Length", "characters"), ("Items", "entries"), ("Properties", "entries")):
        if f"min{suffix}" in schema and not value:
            yield "must not be empty"
            return
        if (most := schema.get(f"max{suffix}")) is not None and len(value) > most:
            yield f"may have at most {most} {unit}, not {len(value)}"
            return
    if (choices := schema.get("enum")) and value not in choices:
        yield f"{_show(value)} is not one of {', '.join(choices)}{suggestion(value, choices)}"
    if (pattern := schema.get("pattern")) and not re.fullmatch(pattern, value):
        yield f"{_show(value)} must be {PATTERN_NAMES.get(pattern, f'of the form {pattern}')}"


def _is_too_long(value: object, schema: Object) -> bool:
    """Whether a list exceeds its `maxItems`.

    Such a list is checked no further, because some rules compare each entry with every other.
    """
    return isinstance(value, list) and len(value) > schema.get("maxItems", len(value))


def _check_list(items: list[Any], schema: Object, path: Path) -> Iterator[Mistake]:
    keys = schema.get("x-kubernetes-list-map-keys", ())
    seen = set()
    for position, item in enumerate(items):
        yield from check(item, schema["items"], (*path, position))
        identity = item.get(keys[0]) if keys and isinstance(item, dict) else item
        if schema.get("x-kubernetes-list-type") in ("map", "set") and isinstance(identity, str):
            if identity in seen:
                yield Mistake((*path, position, *keys), f"{_show(identity)} appears twice")
            seen.add(identity)


def _check_mapping(fields: Object, schema: Object, path: Path) -> Iterator[Mistake]:
    known = schema.get("properties", {})
    unknown = 0
    for name, value in fields.items():
        if "propertyNames" in schema:
            yield from check(name, schema["propertyNames"], (*path, name))
        if field_schema := known.get(name) or schema.get("additionalProperties"):
            yield from check(value, field_schema, (*path, name))
        elif not schema.get("x-kubernetes-preserve-unknown-fields"):
            unknown += 1  # Nobody sees the later ones, and a suggestion takes time.
            hint = elsewhere(name, known) or suggestion(
                name, known if unknown <= MOST_SHOWN else ()
            )
            yield Mistake.unknown_field((*path, name), hint)
    for name in schema.get("required", ()):
        if name not in fields:
            yield Mistake((*path, name), "required")
    if schema.get(PYTHON_TYPE) in RULES and not any(
        _is_too_long(value, known.get(name, {})) for name, value in fields.items()
    ):
        yield from _check_rules(fields, schema[PYTHON_TYPE], path)


def _check_rules(fields: Object, kind: type, path: Path) -> Iterator[Mistake]:
    try:
        value: object = msgspec.convert(fields, kind)
    except msgspec.ValidationError:
        return  # Its shape is wrong, which has been reported.
    for rule in RULES[kind]:
        if rule.holds and not rule.holds(value):
            yield Mistake((*path, *filter(None, rule.field.split("."))), rule.message)


def _show(value: Any) -> str:
    if isinstance(value, dict | list):
        return "a mapping" if isinstance(value, dict) else "a list"
    text = json.dumps(value, ensure_ascii=False, default=str)
    return shortened(text, _LONGEST_SHOWN)
