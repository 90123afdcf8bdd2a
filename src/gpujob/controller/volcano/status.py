"""Our status in Volcano's shape, and back.

Volcano's CRD prunes unknown fields, so all of our own state travels as JSON in one entry of the
`controlledResources` map. The other fields are derived from it, for Volcano's users and tools.
"""

from datetime import datetime

import msgspec

from gpujob.api.job import Job
from gpujob.api.model import Object
from gpujob.api.names import GROUP
from gpujob.api.reasons.cause import MAX_RETRY, Cause
from gpujob.api.types.resource import Metadata
from gpujob.api.types.status import Phase, Status
from gpujob.manifests.volumes import claim_name

OUR_STATE = f"{GROUP}/status"
TAKEN_OVER = "TakenOver"
_COUNTED = ("Pending", "Running", "Succeeded", "Failed")


def read_status(stored: Object, metadata: Metadata) -> Status | None:
    if ours := stored.get("controlledResources", {}).get(OUR_STATE):
        return msgspec.json.decode(ours, type=Status)
    # Volcano's controller wrote this one. A job that it stopped must not start again.
    state = stored.get("state", {})
    name = state.get("phase") or "Pending"
    phase = Phase.SUCCEEDED if name == "Completed" else Phase(name)
    if phase.is_active:
        return None
    since = msgspec.convert(state.get("lastTransitionTime"), datetime | None)
    return Status(
        phase=phase,
        attempt=0,
        retry_count=stored.get("retryCount", 0),
        disruption_count=0,
        gpus=0,
        observed_generation=0,
        reason=TAKEN_OVER,
        message=state.get("message", ""),
        cause=Cause(TAKEN_OVER, detail=state.get("message", "")),
        start_time=metadata.creation_timestamp,
        completion_time=(since or metadata.creation_timestamp) if phase.is_final else None,
    )


def write_status(
    job: Job, status: Status, terminating: int, before: Object, now: datetime
) -> Object:
    phase = "Completed" if status.phase is Phase.SUCCEEDED else str(status.phase)
    by_task = {
        task.name: _without_zeros({name: getattr(task, name.lower()) for name in _COUNTED})
        for task in status.tasks
    }
    totals = {name.lower(): sum(c.get(name, 0) for c in by_task.values()) for name in _COUNTED}
    result = with_state(before, phase, status.reason, status.message, now)
    if not status.phase.is_active and (born := job.stored.metadata.creation_timestamp):
        ended = datetime.fromisoformat(result["state"]["lastTransitionTime"])
        result["runningDuration"] = _go_duration(max(0, int((ended - born).total_seconds())))
    return result | _without_zeros(
        {
            **totals,
            "terminating": terminating,
            "taskStatusCount": {name: {"phase": c} for name, c in by_task.items() if c},
            "minAvailable": job.min_available,
            "version": status.attempt,
            "retryCount": _retry_count(status),
            "controlledResources": _markers(job, status),
        }
    )


def with_state(before: Object, phase: str, reason: str, message: str, now: datetime) -> Object:
    """Volcano's `state` and `conditions` for a phase. Their times move only when it does."""
    conditions = before.get("conditions", [])
    since = before.get("state", {}).get("lastTransitionTime")
    if not since or before["state"].get("phase") != phase:
        since = now.strftime("%Y-%m-%dT%H:%M:%SZ")
        earlier = [condition for condition in conditions if condition["status"] != phase]
        conditions = [*earlier, {"status": phase, "lastTransitionTime": since}]
    state = {"phase": phase, "lastTransitionTime": since, "reason": reason, "message": message}
    return _without_zeros({"state": _without_zeros(state), "conditions": conditions})


def _retry_count(status: Status) -> int:
    """Our count of retries plus the one that was refused, which Volcano counts too."""
    return status.retry_count + bool(status.cause and status.cause.exhausted == MAX_RETRY)


def _markers(job: Job, status: Status) -> dict[str, str]:
    markers = {OUR_STATE: msgspec.json.encode(status).decode()}
    if status.provisioned_generation:
        claims = (claim_name(job, volume) for volume in job.spec.volumes)
        markers |= {f"volume-pvc-{claim}": claim for claim in claims}
        if not status.released:
            markers |= {f"plugin-{name}": name for name in job.spec.plugins if name != "hcclrank"}
    return markers


def _go_duration(total: int) -> str:
    """Seconds as Go writes them, such as 1h0m0s. durationpy would write 1h."""
    hours, minutes, seconds = total // 3600, total // 60 % 60, total % 60
    return f"{hours}h" * bool(hours) + f"{minutes}m" * bool(hours or minutes) + f"{seconds}s"


def _without_zeros(fields: Object) -> Object:
    return {name: value for name, value in fields.items() if value}
