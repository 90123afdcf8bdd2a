"""The labels and annotations that Volcano puts on pods, and what refers to them."""

import re
from collections.abc import Iterator
from typing import Any

from gpujob.api import names
from gpujob.api.model import Mistake, Object
from gpujob.api.validation import Path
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
_UNMATCHED = ("job-namespace", "queue-name", "job-version", "template-uid")
_KEY = f"{re.escape(_PREFIX)}({'|'.join([*_OUR_LABELS, *_UNMATCHED])})"
_MENTION = re.compile(_KEY)
_FIELD_PATH = re.compile(rf"metadata\.(?:labels|annotations)\['{_KEY}'\]")


def convert_templates(job: Object) -> list[Mistake]:
    """Change a valid job's pod templates in place, and return warnings."""
    warnings: list[Mistake] = []
    for path, task in entries(job["spec"], "tasks"):
        _inherit(job["metadata"], task["template"])
        warnings += _convert_references(task["template"]["spec"], (*path, "template", "spec"))
    return warnings


def _inherit(metadata: Object, template: Object) -> None:
    """Volcano's scheduler reads these from the pods."""
    for field, keys in _INHERITED.items():
        given = metadata.get(field, {})
        found = {key: given[key] for key in (_PREFIX + key for key in keys) if key in given}
        if f"{_PREFIX}jdb-min-available" in found:
            found.pop(f"{_PREFIX}jdb-max-unavailable", None)
        if found:
            template.setdefault("metadata", {}).setdefault(field, {}).update(found)


def _convert_references(owner: Any, path: Path) -> Iterator[Mistake]:
    """A pod's own fields are renamed. A selector may mean other jobs' pods, so it is left."""
    for step, value in owner.items() if isinstance(owner, dict) else enumerate(owner):
        if isinstance(value, dict | list):
            yield from _convert_references(value, (*path, step))
        elif mention := _MENTION.search(f"{step} {value}"):
            ours = _OUR_LABELS.get(mention[1])
            if ours and step == "fieldPath" and _FIELD_PATH.fullmatch(value):
                owner[step] = f"metadata.labels['{ours}']"
            else:
                instead = f"; they have the label {ours}" if ours else ""
                yield Mistake((*path, step), f"a GpuJob's pods lack {mention[0]}{instead}")
