"""Policies and budgets that make our state machine act as Volcano's would."""

from collections.abc import Iterator

from gpujob.api.model import Mistake, Object
from gpujob.api.types.policies import Action, Event
from gpujob.api.units import parse_duration
from gpujob.convert.volcano.admission import all_policies

_ALWAYS_IN_ANY = (
    Event.POD_FAILED,
    Event.POD_EVICTED,
    Event.TASK_COMPLETED,
    Event.TASK_FAILED,
    Event.UNKNOWN,
)


def convert_policies(spec: Object) -> list[Mistake]:
    """Change a valid spec in place, and return warnings."""
    warnings = list(_convert_wildcards(spec))
    _ignore_the_rest(spec)
    spec["maxRetry"] -= 1  # Volcano counts runs, and we count restarts.
    return [*warnings, *_limit_disruptions(spec)]


def _convert_wildcards(spec: Object) -> Iterator[Mistake]:
    """Spell out the event `*` in a CompleteJob policy, and warn of it in any other.

    Volcano's `*` includes TaskCompleted, and ours does not. That meaning is kept only where a
    success stays a success.
    """
    for path, policy in all_policies(spec):
        if Event.ANY not in _events(policy):
            continue
        if policy["action"] == Action.COMPLETE_JOB:
            pending = [Event.POD_PENDING] if _is_delayed(policy) else []
            policy.pop("event", None)
            policy["events"] = [event.value for event in (*_ALWAYS_IN_ANY, *pending)]
        else:
            message = f"* no longer includes TaskCompleted: a success causes no {policy['action']}"
            yield Mistake((*path, "event" if "event" in policy else "events"), message)


def _ignore_the_rest(spec: Object) -> None:
    """Add a policy that ignores the failures and evictions which no other policy matches.

    Volcano does nothing about those. It goes last, and so hides no other policy.
    """
    policies = spec.setdefault("policies", [])
    events = [e.value for e in (Event.POD_FAILED, Event.POD_EVICTED) if not _matching(policies, e)]
    if events:
        named = {"events": events} if len(events) > 1 else {"event": events[0]}
        policies.append({**named, "action": Action.IGNORE.value})


def _limit_disruptions(spec: Object) -> Iterator[Mistake]:
    """Set `maxDisruptions` to `maxRetry`, or warn where that would be stricter than Volcano.

    Volcano's maxRetry also limits the restarts that evictions cause.
    """
    on_eviction = [
        (task, _matching([*task.get("policies", ()), *spec["policies"]], Event.POD_EVICTED)[0])
        for task in spec["tasks"]
    ]
    if not any(Action(policy["action"]).restarts for _, policy in on_eviction):
        return
    if any(_replaces_for_free(task, policy) for task, policy in on_eviction):
        # maxDisruptions would count those pods too, and fail a job that Volcano lets run.
        message = "no longer limits restarts after evictions; set maxDisruptions for that"
        yield Mistake(("spec", "maxRetry"), message)
    else:
        spec["maxDisruptions"] = spec["maxRetry"]


def _replaces_for_free(task: Object, policy: Object) -> bool:
    return (
        _is_delayed(policy)
        or policy["action"] in (Action.IGNORE, Action.RESUME_JOB)
        or (policy["action"] == Action.RESTART_PARTITION and "partitionPolicy" not in task)
    )


def _is_delayed(policy: Object) -> bool:
    return bool(parse_duration(policy.get("timeout", "0")))


def _matching(policies: list[Object], event: Event) -> list[Object]:
    return [policy for policy in policies if _events(policy) & {event, Event.ANY}]


def _events(policy: Object) -> set[str]:
    return {*policy.get("events", ()), policy.get("event", "")}
