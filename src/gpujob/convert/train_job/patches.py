"""A TrainJob's changes to its runtime's pods, in the forms of Trainer 2.0, 2.1 and later."""

from copy import deepcopy
from typing import Any

from gpujob.api.model import Object
from gpujob.api.validation.core_types import core_schema
from gpujob.api.validation.metadata import ANNOTATIONS, LABELS
from gpujob.convert.fields import ANYTHING, TEXT, Fields
from gpujob.convert.job_draft import JobDraft
from gpujob.convert.jobset import ReplicatedJob, known_names, warn_of_exclusive_placement

# As in a strategic merge patch: entries of these lists are matched, and other lists are replaced.
_MERGE_KEYS = {
    **dict.fromkeys(("containers", "initContainers", "env", "volumes"), "name"),
    **dict.fromkeys(("imagePullSecrets", "schedulingGates"), "name"),
    "volumeMounts": "mountPath",
}


def merge(target: Object, patch: Object) -> None:
    for name, value in patch.items():
        if isinstance(value, dict) and isinstance(target.get(name), dict):
            merge(target[name], value)
        elif key := isinstance(value, list) and _MERGE_KEYS.get(name):
            for entry in value:
                _merge_entry(target.setdefault(name, []), entry, key, whole=name == "env")
        else:
            target[name] = value


def _merge_entry(entries: list[Any], entry: Object, key: str, *, whole: bool) -> None:
    existing = next((other for other in entries if other.get(key) == entry.get(key)), None)
    if existing is None:
        entries.append(existing := {})
    elif whole:  # A variable has a value or a source, never both.
        existing.clear()
    merge(existing, entry)


def add_metadata(draft: JobDraft, source: Fields) -> None:
    """Labels and annotations that were meant for the JobSet."""
    for field, schema in (("labels", LABELS), ("annotations", ANNOTATIONS)):
        if entries := source.take(field, schema):
            warn_of_exclusive_placement(draft, {field: entries}, source.path)
            draft.metadata[field] = draft.metadata.get(field, {}) | entries


def apply_patches(draft: JobDraft, members: dict[str, ReplicatedJob]) -> None:
    spec = draft.source
    add_metadata(draft, spec)
    for override in spec.children("podSpecOverrides"):
        _patch(override, override.children("targetJobs"), _pod_spec(override), members)
    for override in spec.children("podTemplateOverrides"):
        _patch(override, override.children("targetJobs"), _template(override), members)
    for patch in spec.children("runtimePatches"):
        patch.take("manager", TEXT)
        patch.take("time", ANYTHING)
        jobset = patch.child("trainingRuntimeSpec").child("template")
        add_metadata(draft, jobset.child("metadata"))
        for target in jobset.child("spec").children("replicatedJobs"):
            job = target.child("template")
            job.drop("metadata", "no Job object is made")
            _patch(target, [target], _template(job.child("spec").child("template")), members)


def _template(source: Fields) -> Object:
    metadata = source.take("metadata", core_schema("ObjectMeta"), {})
    return {"metadata": metadata, **_pod_spec(source.child("spec"))}


def _pod_spec(source: Fields) -> Object:
    schemas = core_schema("PodSpec")["properties"].items()
    values = {name: source.take(name, schema) for name, schema in schemas}
    return {"spec": {name: value for name, value in values.items() if value is not None}}


def _patch(
    source: Fields, targets: list[Fields], patch: Object, members: dict[str, ReplicatedJob]
) -> None:
    if not targets:
        source.refuse("targetJobs", "required")
    for target in targets:
        name = target.take("name", TEXT, required=True)
        for known in known_names(target, "name", [name] if name else [], members):
            template = members[known].task["template"]
            for kind in ("containers", "initContainers"):
                present = {container["name"] for container in template["spec"].get(kind, ())}
                for container in patch["spec"].get(kind, ()):
                    if container["name"] not in present:
                        target.refuse("name", f"it has no container named {container['name']}")
            merge(template, deepcopy(patch))
