"""Turns a refusal by the API server into a reason that a job can show."""

import re
from typing import Literal

from gpujob.api.job import Job
from gpujob.api.model import Object
from gpujob.api.reasons.waiting import Waiting, WaitReason
from gpujob.kube import ApiError, Conflict, Invalid, KubeError, Throttled
from gpujob.lifecycle import Slot

_TOO_LARGE = 413
# Finds the quota's name in a refusal's message. The server has no other way to say which it was.
_QUOTA = re.compile(r"exceeded quota: ([^,\s]+), (?:.*limited: (.*))?")


class Blocked(Exception):
    """Pods cannot be made, for now or for good. `Obstacle` explains the kinds."""

    def __init__(
        self,
        kind: Literal["passing", "refusal", "mistake"],
        waiting: Waiting,
        slot: Slot | None = None,
    ) -> None:
        super().__init__(waiting)
        self.kind = kind
        self.waiting = waiting
        self.slot = slot
        """The pod that was refused. It is tried first next time, so that no other runs in vain."""


def invalid_spec(mistakes: object, slot: Slot | None = None) -> Blocked:
    return Blocked("mistake", Waiting(WaitReason.INVALID_SPEC, detail=str(mistakes)), slot)


def still_there(kind: str, name: str, slot: Slot | None = None) -> Blocked:
    return Blocked("passing", Waiting(WaitReason.OLD_OBJECT, kind, name), slot)


def blocked_by(error: KubeError, kind: str, name: str, slot: Slot | None = None) -> Blocked:
    """Classify a failed write: as passing, as a refusal, or as a mistake in the spec."""
    waiting = Waiting(WaitReason.CANNOT_CREATE, kind, name, detail=str(error))
    if not isinstance(error, ApiError) or error.status >= 500:
        return Blocked("passing", waiting, slot)
    if isinstance(error, Conflict | Throttled):
        return Blocked("passing", waiting, slot)
    if quota := _QUOTA.search(waiting.detail):
        waiting = Waiting(
            WaitReason.QUOTA_EXCEEDED,
            "ResourceQuota",
            quota[1],
            refused=f"{kind}/{name}",
            limits=quota[2] or "",
            detail=waiting.detail,
        )
    # An admission policy also answers 422, but names no field, and may be changed.
    malformed = isinstance(error, Invalid) and any(cause.field for cause in error.causes)
    return Blocked(
        "mistake" if malformed or error.status == _TOO_LARGE else "refusal", waiting, slot
    )


def require_ownership(job: Job, existing: Object, slot: Slot | None = None) -> None:
    """Raise unless the job controls the object, so that a stranger's is never touched."""
    kind, name = existing["kind"], existing["metadata"]["name"]
    owners = existing["metadata"].get("ownerReferences", ())
    owner = next((owner for owner in owners if owner.get("controller")), None)
    if owner and owner["uid"] == job.uid:
        return
    if owner and (owner["kind"], owner["name"]) == (job.stored.kind, job.name):
        raise Blocked("passing", Waiting(WaitReason.EARLIER_JOB, kind, name), slot)
    whose = f"{owner['kind']}/{owner['name']}" if owner else ""
    raise Blocked("refusal", Waiting(WaitReason.NAME_TAKEN, kind, name, owner=whose), slot)
