"""Tells a job from another kind of object, and from a misspelt job."""

from difflib import SequenceMatcher

from gpujob.api import names
from gpujob.api.model import Mistake, Object
from gpujob.api.validation.document import check, suggestion
from gpujob.convert import Converter, converter_for, converters

_FIELDS = ("apiVersion", "kind")


def is_list(document: Object) -> bool:
    kind = document.get("kind")
    return isinstance(kind, str) and kind.endswith("List") and "items" in document


def type_mistakes(document: Object) -> list[Mistake]:
    """What is missing or misspelt in `apiVersion` and `kind`. Another kind is no mistake."""
    if mistakes := [mistake for name in _FIELDS for mistake in _missing(document, name)]:
        return mistakes
    version, kind = document["apiVersion"], document["kind"]
    alike = [converter for converter in converters() if _resembles(version, kind, converter)]
    if converter_for(document) or not alike:
        return []
    meant = max(
        alike, key=lambda c: (_group(version) == _group(c.api_versions[0]), _likeness(kind, c.kind))
    )
    return [
        Mistake((name,), f'"{document[name][:70]}" is unknown; did you mean {known[0]}?')
        for name, known in zip(_FIELDS, (meant.api_versions, (meant.kind,)), strict=True)
        if document[name] not in known
    ]


def _missing(document: Object, name: str) -> list[Mistake]:
    if document.get(name) is not None:
        return list(check(document[name], {"type": "string", "minLength": 1}, (name,)))
    for key in document.keys() - {name}:
        if hint := suggestion(key, [name]):
            return [Mistake.unknown_field((key,), hint)]
    return [Mistake((name,), "required")]


def _resembles(version: str, kind: str, known: Converter) -> bool:
    """Whether this apiVersion and kind are probably a misspelling of the converter's."""
    group, known_group = _group(version), _group(known.api_versions[0])
    if group == known_group and known.other_kinds is None:
        return _likeness(kind, known.kind) >= 0.8
    if group == known_group:
        return kind not in (known.other_kinds or ())
    # Several groups have a Job, but only ours has a GpuJob.
    near = min(_likeness(kind, known.kind), _likeness(group, known_group)) >= 0.7
    return near or kind == known.kind == names.KIND


def _group(version: str) -> str:
    return version.partition("/")[0]


def _likeness(word: str, other: str) -> float:
    return SequenceMatcher(None, word[:70].lower(), other.lower()).ratio()
