"""The labels and annotations that Volcano puts on pods, and what refers to them."""

import re
from collections.abc import Iterator

from gpujob.api import names
from gpujob.api.model import Mistake, Object
from gpujob.api.validation.document import Path
from gpujob.convert.templates import leaves, own_groups
from gpujob.convert.volcano.admission import entries

_PREFIX = "volcano.sh/"
_INHERITED = {
    "labels": ("preemptable", "cooldown-time"),
    "annotations": (
        "preemptable",
        "cooldown-time",
        "revocable-zone",
        "jdb-min-available",
        "jdb-max-unavailable",
    ),
}
_OUR_LABELS = {
    "job-name": names.JOB_LABEL,
    "task-spec": names.TASK_LABEL,
    "task-index": names.INDEX_LABEL,
    "partition-id": names.PARTITION_LABEL,
    "job-retry-count": names.ATTEMPT_LABEL,
}
_RENAMED = {_PREFIX + key: ours for key, ours in _OUR_LABELS.items()}
_JOB_NAME = f"{_PREFIX}job-name"
_UNMATCHED = ("job-namespace", "queue-name", "job-version", "template-uid")
_KEY = f"{re.escape(_PREFIX)}({'|'.join([*_OUR_LABELS, *_UNMATCHED])})"
_MENTION = re.compile(_KEY)
_FIELD_PATH = re.compile(rf"metadata\.(?:labels|annotations)\['{_KEY}'\]")


def convert_templates(job: Object) -> list[Mistake]:
    """Change a valid job's pod templates in place, and return warnings."""
    warnings: list[Mistake] = []
    for path, task in entries(job["spec"], "tasks"):
        _inherit(job["metadata"], task["template"])
        pod, here = task["template"]["spec"], (*path, "template", "spec")
        warnings += own_groups(task["template"], (*path, "template"))
        warnings += _convert_selectors(pod, here, job["metadata"].get("name"))
        warnings += _convert_references(pod, here)
    return warnings


def stale_selector(other: Object) -> str | None:
    """A warning for an object beside a job, such as a Service, that selects Volcano's labels."""
    spec = other.get("spec")
    for where, owner in leaves(spec, ()) if isinstance(spec, dict) else ():
        is_selector = any(str(step).lower().endswith("selector") for step in where)
        if is_selector and (mention := _MENTION.search(f"{where[-1]} {owner[where[-1]]}")):
            return _lacking(mention)
    return None


def _lacking(mention: re.Match[str]) -> str:
    ours = _OUR_LABELS.get(mention[1])
    return f"a GpuJob's pods lack {mention[0]}" + (f"; they have the label {ours}" if ours else "")


def _inherit(metadata: Object, template: Object) -> None:
    """Copy the job's scheduling labels and annotations to a pod template.

    Volcano's scheduler reads them from the pods.
    """
    for field, keys in _INHERITED.items():
        given = metadata.get(field, {})
        found = {key: given[key] for key in (_PREFIX + key for key in keys) if key in given}
        if f"{_PREFIX}jdb-min-available" in found:
            found.pop(f"{_PREFIX}jdb-max-unavailable", None)
        if found:
            template.setdefault("metadata", {}).setdefault(field, {}).update(found)


def _convert_selectors(pod: Object, path: Path, job_name: object) -> Iterator[Mistake]:
    """Volcano's labels become ours wherever a pod selects pods."""
    for where, term in _terms(pod, path):
        for field in ("matchLabelKeys", "mismatchLabelKeys"):
            if field in term:
                term[field] = [_RENAMED.get(key, key) for key in term[field]]
        selector = term.get("labelSelector", {})
        labels, expressions = selector.get("matchLabels", {}), selector.get("matchExpressions", ())
        is_own_job = (
            (_JOB_NAME, job_name) in labels.items()
            or {"key": _JOB_NAME, "operator": "In", "values": [job_name]} in expressions
            or names.JOB_LABEL in term.get("matchLabelKeys", ())
        )
        renamed = [key for key in (*labels, *(e["key"] for e in expressions)) if key in _RENAMED]
        for key in _RENAMED.keys() & labels.keys():
            labels[_RENAMED[key]] = labels.pop(key)
        for expression in expressions:
            expression["key"] = _RENAMED.get(expression["key"], expression["key"])
        if renamed and not is_own_job:
            message = f"{renamed[0]} became {_RENAMED[renamed[0]]}, which only gpujob's pods have"
            yield Mistake((*where, "labelSelector"), message)


def _terms(pod: Object, path: Path) -> Iterator[tuple[Path, Object]]:
    yield from entries(pod, "topologySpreadConstraints", path)
    for kind in ("podAffinity", "podAntiAffinity"):
        rules, here = pod.get("affinity", {}).get(kind, {}), (*path, "affinity", kind)
        yield from entries(rules, "requiredDuringSchedulingIgnoredDuringExecution", here)
        for where, entry in entries(rules, "preferredDuringSchedulingIgnoredDuringExecution", here):
            yield (*where, "podAffinityTerm"), entry["podAffinityTerm"]


def _convert_references(pod: Object, path: Path) -> Iterator[Mistake]:
    """A pod's own fields are renamed. Any other text may mean anything, so it is left."""
    for where, owner in leaves(pod, path):
        step = where[-1]
        if mention := _MENTION.search(f"{step} {owner[step]}"):
            ours = _OUR_LABELS.get(mention[1])
            if ours and step == "fieldPath" and _FIELD_PATH.fullmatch(owner[step]):
                owner[step] = f"metadata.labels['{ours}']"
            else:
                yield Mistake(where, _lacking(mention))
