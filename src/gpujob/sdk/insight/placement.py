"""Why pods have no node."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from decimal import Decimal

from msgspec.structs import replace

from gpujob.api.names import GPU
from gpujob.api.usage import Amounts
from gpujob.sdk.insight.capacity import Tenant, in_use
from gpujob.sdk.insight.findings import Fact, Finding, Step, Topic, facts
from gpujob.sdk.insight.misfits import misfits, shape
from gpujob.sdk.insight.room import Demand, demands, free, needed, pool, scarce
from gpujob.sdk.insight.situation import Situation
from gpujob.sdk.insight.verdict import NEVER_FITS, in_brief, read_verdict
from gpujob.sdk.insight.words import amount, count, plural, quantity, some

_SCHEDULER_PATIENCE = timedelta(seconds=10)
_NO_NODES = "You may not list nodes, so what is free is unknown."
_NO_TENANTS = "You may not list other namespaces' pods, so less may be free than shown."


def placement(situation: Situation) -> Iterator[Finding]:
    if not situation.seeks_nodes or not (wanted := demands(situation)):
        return
    found = [] if situation.nodes is None else list(misfits(situation, wanted))
    if not found and situation.nodes is not None:
        found += _busy(situation, wanted)
    if situation.nodes is None:
        found += _from_controller(situation, wanted)
    if not found and (situation.unplaced or situation.scheduler_says):
        found.append(_held_up(situation, wanted) or _from_verdict(situation, wanted))
    if found:
        yield replace(found[0], facts=(*found[0].facts, *_from_cluster(situation)))
        yield from found[1:]


def holders(situation: Situation, tenants: Iterable[Tenant], resource: str) -> tuple[Fact, ...]:
    """Who else has the resource, the largest first."""
    held: Amounts = {}
    starts: dict[str, datetime] = {}
    for tenant in tenants:
        if resource in tenant.requests and tenant.owner_uid != situation.job.uid:
            name = tenant.holder_seen_from(situation.job.namespace)
            held[name] = held.get(name, Decimal()) + tenant.requests[resource]
            starts[name] = min(starts.get(name, situation.now), tenant.since or situation.now)
    lines = (
        f"{name}: {amount(resource, held[name])} for {situation.since(starts[name])}"
        for name in sorted(held, key=lambda name: (-held[name], name))
    )
    return facts("Held by", *lines)


def _busy(situation: Situation, wanted: Sequence[Demand]) -> Iterator[Finding]:
    used = in_use(t for t in situation.tenants if t.owner_uid != situation.job.uid)
    verdict = read_verdict(situation.scheduler_says)
    # The scheduler sees the pods that this user may not.
    hidden = verdict.short_of if verdict and not situation.sees_all_tenants else []
    if not (resource := scarce(wanted, used) or next(iter(hidden), None)):
        return
    nodes = {node.name: node for node in pool(wanted, resource)}
    spare = {name: free(node, used, resource) for name, node in nodes.items()}
    total = sum((node.allocatable[resource] for node in nodes.values()), Decimal())
    supply = sum(spare.values(), Decimal())
    line = f"{quantity(resource, supply)} of {quantity(resource, total)}"
    own = (t for t in situation.tenants if t.owner_uid == situation.job.uid)
    if has := sum(tenant.requests.get(resource, Decimal()) for tenant in own):
        line += f", counting {quantity(resource, has)} that it holds"
    summary = _too_few(resource)
    if not situation.sees_all_tenants:
        line = f"at most {line}"
    elif supply >= needed(wanted, resource):
        summary = "What is free is too scattered for its pods."
        sizes = sorted(Counter(filter(None, spare.values())).items(), reverse=True)
        line += ": " + some([f"{quantity(resource, n)} on {count(k, 'node')}" for n, k in sizes])
    yield Finding(
        Topic.BUSY,
        summary,
        (
            *facts("Needs", shape(situation, wanted, resource)),
            *facts("Free", line),
            *holders(situation, (t for t in situation.tenants if t.node in nodes), resource),
            *_waiting_longer(situation),
            *facts("Note", "" if situation.sees_all_tenants else _NO_TENANTS),
        ),
        _wait_or_shrink(situation, wanted, wanted[0].room(used) * situation.sees_all_tenants),
    )


def _too_few(resource: str) -> str:
    counted = resource in (GPU, "cpu")
    if resource == "pods":
        return "The nodes are running as many pods as they may."
    return f"Not enough {plural(resource)} {'are' if counted else 'is'} free."


def _waiting_longer(situation: Situation) -> tuple[Fact, ...]:
    created = situation.job.stored.metadata.creation_timestamp or situation.now
    older = [
        (time, job)
        for job in situation.waiting_jobs
        if job.gpus and (time := job.stored.metadata.creation_timestamp) and time < created
    ]
    lines = (
        f"{job.name}{f' in {job.namespace}' * (job.namespace != situation.job.namespace)}: "
        f"waits for {count(job.gpus, 'GPU')}, submitted {situation.since(time)} ago"
        for time, job in sorted(older, key=lambda entry: entry[0])
    )
    return facts("Older", *lines, most=3)


def _wait_or_shrink(situation: Situation, wanted: Sequence[Demand], room: int) -> tuple[Step, ...]:
    name = situation.job.name
    wait = Step(
        "Wait: it starts by itself.", situation.command(f"gpujob wait {name} --for Running")
    )
    if len(situation.job.tasks) > 1 or not situation.job.is_gang or not 0 < room < wanted[0].count:
        return (wait,)
    scale = situation.command(f"gpujob scale {name} --replicas {room}")
    return wait, Step(f"Or run it with {count(room, 'pod')}, for which there is room now.", scale)


def _from_controller(situation: Situation, wanted: Sequence[Demand]) -> Iterator[Finding]:
    """With no gang scheduler, the controller measures gangs against the nodes itself."""
    needs = facts("Needs", shape(situation, wanted, GPU) if situation.job.gpus else "")
    if NEVER_FITS in situation.status.message:
        summary = "It would not fit even in an empty cluster."
        step = Step("Make the job smaller, or ask for more or larger nodes.")
        yield Finding(Topic.TOO_LARGE, summary, (*needs, *facts("Note", _NO_NODES)), (step,))
    elif situation.status.given_back and not situation.scheduler_says:
        shown = (*needs, *holders(situation, situation.tenants, GPU), *facts("Note", _NO_NODES))
        summary = "There is room for only some of its pods."
        yield Finding(Topic.BUSY, summary, shown, _wait_or_shrink(situation, wanted, 0))


def _held_up(situation: Situation, wanted: Sequence[Demand]) -> Finding | None:
    """Pods that no scheduler has passed judgement on."""
    gates = {gate["name"] for d in wanted for gate in d.spec.get("schedulingGates") or ()}
    if gates:
        return Finding(
            Topic.SCHEDULER,
            "Its pods are kept from the scheduler by a gate.",
            facts("Gates", *sorted(gates)),
            (Step("Whatever set the gate must remove it. Check that it is running."),),
        )
    if situation.scheduler_says:
        return None
    oldest = min(situation.unplaced, key=lambda pod: pod.created)
    if situation.now - oldest.created < _SCHEDULER_PATIENCE:
        return Finding(Topic.STARTING, "Its pods have just been created, and are being placed.")
    scheduler = situation.pod_specs.get(oldest.task, {}).get("schedulerName", "default-scheduler")
    return Finding(
        Topic.SCHEDULER,
        f"No scheduler has answered for pod {oldest.name} in {situation.since(oldest.created)}.",
        facts("Wants", f"the scheduler {scheduler}"),
        (Step("Check that a scheduler of that name is running, or correct schedulerName."),),
    )


def _from_verdict(situation: Situation, wanted: Sequence[Demand]) -> Finding:
    """For a user who may not list nodes, and for rules that only the scheduler evaluates."""
    verdict = read_verdict(situation.scheduler_says)
    blind = situation.nodes is None
    note = facts("Note", _NO_NODES * blind)
    if verdict and blind and verdict.short_of:
        resource = GPU if GPU in verdict.short_of else verdict.short_of[0]
        needs = facts("Needs", shape(situation, wanted, resource))
        if verdict.hopeless:
            summary = "No node that it may use is large enough for its pods, even when empty."
            step = Step(f"Ask for less than that in each pod, or for nodes with more {resource}.")
            return Finding(Topic.TOO_LARGE, summary, (*needs, *note), (step,))
        shown = (*needs, *holders(situation, situation.tenants, resource), *note)
        return Finding(Topic.BUSY, _too_few(resource), shown, _wait_or_shrink(situation, wanted, 0))
    if verdict and blind and verdict.mentions("node affinity"):
        selector = {k: v for d in wanted for k, v in (d.spec.get("nodeSelector") or {}).items()}
        shown = (*facts("Wants", *(f"{key}={value}" for key, value in selector.items())), *note)
        step = Step("Ask which labels the nodes have, and submit the job again with those.")
        return Finding(Topic.SELECTOR, "No open node matches its selector.", shown, (step,))
    if verdict and blind and verdict.mentions("taint"):
        step = Step("If the job belongs on those nodes, submit it again with a toleration.")
        return Finding(Topic.TAINT, "Its pods do not tolerate the nodes' taints.", note, (step,))
    pod = situation.unplaced[0].name if situation.unplaced else ""
    look = situation.command(f"kubectl describe pod {pod}") if pod else ""
    summary = "The scheduler turns its pods down" + ("." if blind else ", though nodes have room.")
    step = Step("Check the pod's affinity, topology, ports and volumes.", look)
    return Finding(Topic.SCHEDULER, summary, note, (step,))


def _from_cluster(situation: Situation) -> tuple[Fact, ...]:
    event = situation.events.get(f"Pod/{situation.unplaced[0].name}") if situation.unplaced else ""
    turns = ""
    if given := situation.status.given_back:
        turns = f"its pods {count(given.count, 'time')}, as only some could be placed"
        turns += f"; next try in {situation.until(given.retry_at)}" * (
            given.retry_at > situation.now
        )
    return (
        *facts("Scheduler", in_brief(situation.scheduler_says)),
        *facts("Gave back", turns),
        *facts("Event", event or ""),
    )
