"""Pods that a ResourceQuota refuses."""

from decimal import Decimal

from gpujob.api.model import Object
from gpujob.api.units import parse_quantity
from gpujob.api.usage import Amounts, add_up, quota_usage
from gpujob.sdk.insight.findings import Finding, Step, Topic, facts
from gpujob.sdk.insight.formatting import amount, quantity
from gpujob.sdk.insight.why.busy import holders
from gpujob.sdk.insight.why.snapshot import Snapshot


def quota(snapshot: Snapshot, name: str, refusal: str) -> Finding:
    job = snapshot.job
    look = snapshot.command(f"kubectl describe quota {name}")
    wait = Step("Wait: it starts by itself when others in the namespace end.", look)
    summary = f"Too little is left of the quota {name}."
    if not snapshot.quota:
        return Finding(Topic.QUOTA, summary, facts("Server", refusal), (wait,))
    hard = _amounts(snapshot.quota["spec"].get("hard"))
    used = _amounts(snapshot.quota.get("status", {}).get("used"))
    each = {task: quota_usage(job.tasks[task].template["spec"]) for task in snapshot.wanted}
    missing = {task: job.tasks[task].replicas - snapshot.created.get(task, 0) for task in each}
    needs = add_up({key: n * missing[task] for key, n in each[task].items()} for task in each)
    over = [key for key in hard if needs.get(key) and needs[key] + used.get(key, 0) > hard[key]]
    if not over:  # It has just been freed, or admission adds to what the template asks for.
        return Finding(Topic.QUOTA, summary, facts("Server", refusal), (wait,))
    all_at_once = job.is_gang and job.gang_size == sum(snapshot.wanted.values())
    least = {k: needs[k] if all_at_once else max(u.get(k, 0) for u in each.values()) for k in over}
    key = max(over, key=lambda key: least[key] > hard[key])
    resource = key.removeprefix("requests.").removeprefix("limits.").removeprefix("count/")
    left = max(hard[key] - used.get(key, 0), Decimal())
    neighbours = (placed for placed in snapshot.placed_pods if placed.namespace == job.namespace)
    shown = (
        *facts("Needs", amount(resource, needs[key])),
        *facts("Left", f"{quantity(resource, left)} of {quantity(resource, hard[key])} ({key})"),
        *holders(snapshot, neighbours, resource),
    )
    if least[key] > hard[key]:
        step = Step("Make the job smaller, or ask for a larger quota.", look)
        return Finding(Topic.QUOTA, f"It is larger than the whole quota {name}.", shown, (step,))
    return Finding(Topic.QUOTA, summary, shown, (wait,))


def _amounts(quantities: Object | None) -> Amounts:
    return {key: parse_quantity(value) for key, value in (quantities or {}).items()}
