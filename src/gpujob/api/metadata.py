"""The schema of a job's metadata. A CRD cannot hold it: the API server has it built in."""

from gpujob.api.model import DNS_LABEL, DNS_SUBDOMAIN, LABEL_KEY, LABEL_VALUE, Object
from gpujob.api.names import MAX_NAME_LENGTH

_TEXT = {"type": "string"}
_SET_BY_THE_SERVER = (
    "uid",
    "resourceVersion",
    "creationTimestamp",
    "deletionTimestamp",
    "selfLink",
)
_ANY_MAPPING = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}


def metadata_schema() -> Object:
    keys = {"type": "string", "pattern": LABEL_KEY, "maxLength": 253 + 1 + MAX_NAME_LENGTH}
    label = {"type": "string", "pattern": LABEL_VALUE, "maxLength": MAX_NAME_LENGTH}
    properties = {
        "name": {"type": "string", "pattern": DNS_SUBDOMAIN, "maxLength": MAX_NAME_LENGTH},
        "generateName": _TEXT,
        "namespace": {"type": "string", "pattern": DNS_LABEL, "maxLength": MAX_NAME_LENGTH},
        "labels": {"type": "object", "propertyNames": keys, "additionalProperties": label},
        "annotations": {"type": "object", "propertyNames": keys, "additionalProperties": _TEXT},
        "finalizers": {"type": "array", "items": _TEXT},
        "ownerReferences": {"type": "array", "items": _ANY_MAPPING},
        "managedFields": {"type": "array", "items": _ANY_MAPPING},
        "generation": {"type": "integer"},
        "deletionGracePeriodSeconds": {"type": "integer"},
        **dict.fromkeys(_SET_BY_THE_SERVER, _TEXT),
    }
    return {"type": "object", "properties": properties}
