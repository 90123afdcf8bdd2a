"""The conditions, which say the phase again in the form that `kubectl wait` reads."""

from msgspec.structs import replace

from gpujob.api.types.status import CAN_NOTIFY, Condition, Phase
from gpujob.lifecycle.plan import Announcement
from gpujob.lifecycle.status_draft import StatusDraft

_MOST_DESTINATIONS = 20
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
    if complaint := _unknown_destination(draft):
        fresh.append(complaint)
        if CAN_NOTIFY not in result:
            draft.events.append(Announcement("Warning", complaint.reason, complaint.message))
    else:
        result.pop(CAN_NOTIFY, None)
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


def _unknown_destination(draft: StatusDraft) -> Condition | None:
    """Says that `notify` has no effect. The job still runs, as that matters more than a message."""
    name, listed = draft.job.spec.notify, draft.job.destinations
    if not name or name in listed:
        return None
    known = f"only {', '.join(listed[:_MOST_DESTINATIONS])}" if listed else "nor any other"
    message = f"No message is sent, since the operator has listed no destination {name}, {known}"
    return Condition(CAN_NOTIFY, "False", "UnknownDestination", message)
