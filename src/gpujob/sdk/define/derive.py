"""One job from another, as for `rerun`."""

import re

import msgspec

from gpujob.api.model import Object
from gpujob.api.names import PARAMETERS_ANNOTATION, SWEEP_LABEL
from gpujob.api.types.resource import GpuJob
from gpujob.api.validation.metadata import as_written

# A new entry of these lists replaces the old one with its key. With no key, the lists add up.
_KEYS = {
    "env": "name",
    "volumes": "mountPath",
    "after": "job",
    "envFrom": None,
    "tolerations": None,
    "imagePullSecrets": None,
}
# The API server's suffixes have no vowels, which tells most of them from a user's words.
_GENERATED = re.compile(r"-[b-df-hj-np-tv-xz24-9]{5}$")


def document_like(job: GpuJob, name: str | None, labels: Object, changes: Object) -> Object:
    """`changes` is a spec in which None means no change."""
    document: Object = msgspec.json.decode(msgspec.json.encode(job))
    metadata, spec = as_written(document["metadata"]), document["spec"]
    if job.uid:  # What was done to the stored job is not part of what it runs.
        stem = job.metadata.generate_name or f"{_GENERATED.sub('', job.name)}-"
        metadata = {k: v for k, v in metadata.items() if k != "name"} | {"generateName": stem}
        spec = {k: v for k, v in spec.items() if k not in ("suspend", "request", "run")}
    if name is not None:
        metadata = {k: v for k, v in metadata.items() if k != "generateName"} | {"name": name}
    if changes.get("command") or changes.get("env"):  # The parameters may no longer be true.
        metadata.get("labels", {}).pop(SWEEP_LABEL, None)
        metadata.get("annotations", {}).pop(PARAMETERS_ANNOTATION, None)
    metadata["labels"] = metadata.get("labels", {}) | labels
    if "tasks" in spec:
        variables = {field: changes.get(field) for field in ("env", "envFrom")}
        changes = changes | dict.fromkeys(variables)
        for task in spec["tasks"]:
            containers = task["template"]["spec"]["containers"]
            containers[0] = _changed(containers[0], variables)
    identity = {field: document[field] for field in ("apiVersion", "kind")}
    return identity | {"metadata": metadata, "spec": _changed(spec, changes)}


def _changed(old: Object, changes: Object) -> Object:
    result = dict(old)
    for field, value in changes.items():
        earlier = old.get(field)
        if isinstance(earlier, dict) and isinstance(value, dict):
            result[field] = _changed(earlier, value)
        elif field in _KEYS and isinstance(earlier, list) and isinstance(value, list):
            result[field] = _joined(earlier, value, _KEYS[field])
        elif value is not None:
            result[field] = value
    return result


def _joined(old: list[Object], new: list[Object], key: str | None) -> list[Object]:
    if key is None:
        return [*old, *(entry for entry in new if entry not in old)]
    # In the old order, since a variable can refer to those before it.
    return list({entry.get(key): entry for entry in (*old, *new)}.values())
