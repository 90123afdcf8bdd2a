"""A CRD as the API server keeps it in etcd, once it has accepted and established it."""

import json
import uuid
from typing import Any

# When the CRD is said to have been established. The server holds each create for 2 s while a CRD is
# under 5 s old, so that its replicas can catch up. Our server has none.
_LONG_AGO = "2000-01-01T00:00:00Z"
# In the server's own words. If they differed, it would write the whole CRD again for each.
_CONDITIONS = (
    ("NamesAccepted", "NoConflicts", "no conflicts found"),
    ("Established", "InitialNamesAccepted", "the initial names have been accepted"),
)


def crd_record(definition: dict[str, Any]) -> tuple[str, bytes]:
    """Return the key and the value."""
    metadata, spec = definition["metadata"], definition["spec"]
    common = {"status": "True", "lastTransitionTime": _LONG_AGO}
    status = {
        "acceptedNames": {"listKind": f"{spec['names']['kind']}List"} | spec["names"],
        "storedVersions": [version["name"] for version in spec["versions"] if version["storage"]],
        "conditions": [
            {"type": kind, "reason": reason, "message": message, **common}
            for kind, reason, message in _CONDITIONS
        ],
    }
    given = {"uid": str(uuid.uuid4()), "generation": 1, "creationTimestamp": _LONG_AGO}
    stored = definition | {"metadata": metadata | given, "status": status}
    key = f"/registry/apiextensions.k8s.io/customresourcedefinitions/{metadata['name']}"
    return key, json.dumps(stored, separators=(",", ":")).encode()
