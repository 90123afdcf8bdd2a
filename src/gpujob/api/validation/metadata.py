"""A job's metadata. A CRD cannot hold its schema: the API server has that built in."""

from msgspec.structs import replace

from gpujob.api.model import DNS_LABEL, DNS_SUBDOMAIN, LABEL_KEY, LABEL_VALUE, Object
from gpujob.api.names import MAX_NAME_LENGTH
from gpujob.api.types.resource import GpuJob

_TEXT = {"type": "string"}
_INTEGER = {"type": "integer"}
_MAPPINGS = {
    "type": "array",
    "items": {"type": "object", "x-kubernetes-preserve-unknown-fields": True},
}
_KEY = {"type": "string", "pattern": LABEL_KEY, "maxLength": 253 + 1 + MAX_NAME_LENGTH}

LABELS: Object = {
    "type": "object",
    "propertyNames": _KEY,
    "additionalProperties": {"type": "string", "pattern": LABEL_VALUE, "maxLength": 63},
}
ANNOTATIONS: Object = {"type": "object", "propertyNames": _KEY, "additionalProperties": _TEXT}

_SET_BY_THE_SERVER = {
    "uid": _TEXT,
    "resourceVersion": _TEXT,
    "generation": _INTEGER,
    "creationTimestamp": _TEXT,
    "deletionTimestamp": _TEXT,
    "deletionGracePeriodSeconds": _INTEGER,
    "selfLink": _TEXT,
    "managedFields": _MAPPINGS,
}
# They tie a stored object to others. With an owner that is gone, a copy would be deleted at once.
_TIES = {"ownerReferences": _MAPPINGS, "finalizers": {"type": "array", "items": _TEXT}}
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"

METADATA: Object = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "pattern": DNS_SUBDOMAIN, "maxLength": MAX_NAME_LENGTH},
        "generateName": _TEXT,
        "namespace": {"type": "string", "pattern": DNS_LABEL, "maxLength": MAX_NAME_LENGTH},
        "labels": LABELS,
        "annotations": ANNOTATIONS,
        **_TIES,
        **_SET_BY_THE_SERVER,
    },
}


def was_stored(metadata: Object) -> bool:
    return any(metadata.get(field) for field in _SET_BY_THE_SERVER)


def as_written(metadata: Object) -> Object:
    """A copy of the metadata without the fields that the API server and kubectl added."""
    gained = {*_SET_BY_THE_SERVER, *(_TIES if was_stored(metadata) else ())}
    result = {key: value for key, value in metadata.items() if key not in gained}
    if isinstance(annotations := result.get("annotations"), dict):
        result["annotations"] = {k: v for k, v in annotations.items() if k != _LAST_APPLIED}
    known = METADATA["properties"]
    return {k: v for k, v in result.items() if k not in known or v not in ("", {}, [])}


def example_name(generate_name: str) -> str:
    """A name as long as the one that the API server would generate."""
    suffix = "xxxxx"
    return generate_name[: MAX_NAME_LENGTH - len(suffix)] + suffix


def with_example_name(job: GpuJob) -> GpuJob:
    """The job, with a stand-in name if it has only a `generateName`."""
    name = job.name or example_name(job.metadata.generate_name)
    return replace(job, metadata=replace(job.metadata, name=name))
