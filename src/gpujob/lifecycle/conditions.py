"""The conditions, which say the phase again in the form that `kubectl wait` reads."""

from msgspec.structs import replace

from gpujob.api.types.status import Condition, Phase
from gpujob.lifecycle.status_draft import StatusDraft

_TRUE_IN = {
    "Complete": {Phase.SUCCEEDED},
    "Failed": {Phase.FAILED},
    "Suspended": {Phase.ABORTED},
    "Finished": {Phase.SUCCEEDED, Phase.FAILED, Phase.TERMINATED},
}


def conditions(draft: StatusDraft) -> tuple[Condition, ...]:
    """The job's conditions. One appears when it first holds, and later stays as False."""
    status = draft.status
    result = {condition.type: condition for condition in status.conditions}
    placement = draft.observed.placement
    fresh = list(placement.conditions)
    for kind in set(placement.condition_types) - {condition.type for condition in fresh}:
        result.pop(kind, None)
    for kind, phases in _TRUE_IN.items():
        if status.phase in phases:
            fresh.append(Condition(kind, "True", status.reason, status.message))
        elif kind in result and result[kind].status == "True":
            fresh.append(Condition(kind, "False", status.phase))
    for condition in fresh:
        before = result.get(condition.type)
        same = before and before.status == condition.status
        since = before.last_transition_time if before and same else draft.second
        result[condition.type] = replace(condition, last_transition_time=since)
    return tuple(result.values())
