"""Tells a job from another kind of object, and from a misspelt job."""

from difflib import SequenceMatcher

from gpujob.api import names
from gpujob.api.model import Mistake, Object
from gpujob.api.validation import check, suggestion
from gpujob.convert import volcano

_JOBS = {names.API_VERSION: names.KIND, volcano.API_VERSION: volcano.KIND}
_NEIGHBOURS = ("CronJob", "HyperJob")  # Other kinds in the group of Volcano's Job.
_FIELDS = ("apiVersion", "kind")


def is_list(document: Object) -> bool:
    kind = document.get("kind")
    return isinstance(kind, str) and kind.endswith("List") and "items" in document


def is_job(document: Object) -> bool:
    return (document["apiVersion"], document["kind"]) in _JOBS.items()


def type_mistakes(document: Object) -> list[Mistake]:
    """None for a job, nor for an object that is plainly something else."""
    if mistakes := [mistake for name in _FIELDS for mistake in _missing(document, name)]:
        return mistakes
    for meant in _JOBS.items():
        if _resembles(document["apiVersion"], document["kind"], *meant):
            return [
                Mistake((name,), f'"{document[name][:70]}" is unknown; did you mean {value}?')
                for name, value in zip(_FIELDS, meant, strict=True)
                if document[name] != value
            ]
    return []


def _missing(document: Object, name: str) -> list[Mistake]:
    if document.get(name) is not None:
        return list(check(document[name], {"type": "string", "minLength": 1}, (name,)))
    for key in document.keys() - {name}:
        if hint := suggestion(key, [name]):
            return [Mistake((key,), f"unknown field{hint}")]
    return [Mistake((name,), "required")]


def _resembles(version: str, kind: str, our_version: str, our_kind: str) -> bool:
    group, our_group = version.partition("/")[0], our_version.partition("/")[0]
    if group == our_group:
        return kind not in _NEIGHBOURS or our_kind == names.KIND
    # Several groups have a Job, but only ours has a GpuJob.
    return kind == our_kind == names.KIND or (_near(kind, our_kind) and _near(group, our_group))


def _near(word: str, other: str) -> bool:
    return SequenceMatcher(None, word[:70].lower(), other.lower()).ratio() >= 0.7
