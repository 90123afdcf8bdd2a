"""Turns a refusal by the API server into a reason that a job can show."""

from typing import Literal

from gpujob.api.job import Job
from gpujob.api.model import Object
from gpujob.kube import ApiError, Conflict, Invalid, KubeError, Throttled
from gpujob.lifecycle import Slot

_TOO_LARGE = 413


class Blocked(Exception):
    """Pods cannot be made, for now or for good. `Obstacle` explains the kinds."""

    def __init__(
        self, kind: Literal["passing", "refusal", "mistake"], message: str, slot: Slot | None = None
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.message = message
        self.slot = slot
        """The pod that was refused. It is tried first next time, so that no other runs in vain."""


def blocked_by(error: KubeError, what: str, slot: Slot | None = None) -> Blocked:
    message = f"Cannot create {what}: {error}"
    if not isinstance(error, ApiError) or error.status >= 500:
        return Blocked("passing", message, slot)
    if isinstance(error, Conflict | Throttled):
        return Blocked("passing", message, slot)
    # An admission policy also answers 422, but names no field, and may be changed.
    malformed = isinstance(error, Invalid) and any(cause.field for cause in error.causes)
    return Blocked(
        "mistake" if malformed or error.status == _TOO_LARGE else "refusal", message, slot
    )


def require_ownership(job: Job, existing: Object, what: str, slot: Slot | None = None) -> None:
    """Raises unless the job controls the object. A stranger's is never touched."""
    owners = existing["metadata"].get("ownerReferences", ())
    owner = next((owner for owner in owners if owner.get("controller")), None)
    if owner and owner["uid"] == job.uid:
        return
    if owner and (owner["kind"], owner["name"]) == (job.stored.kind, job.name):
        raise Blocked(
            "passing", f"Waiting for {what}, of an earlier job with this name, to go", slot
        )
    whose = f"belongs to {owner['kind']} {owner['name']}" if owner else "is not this job's"
    raise Blocked("refusal", f"Cannot create {what}: one with that name exists, and {whose}", slot)
