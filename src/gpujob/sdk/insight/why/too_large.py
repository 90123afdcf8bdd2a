"""Explains the wait of a job that would not be placed even if every node were empty."""

from collections import Counter
from collections.abc import Sequence
from decimal import Decimal

from gpujob.api.names import GPU
from gpujob.api.reasons.waiting import WaitReason
from gpujob.capacity import Barrier, Busy, Demand, Never, Node, fit
from gpujob.capacity.demand import Shape
from gpujob.capacity.matching import could_admit, unmet_selectors, untolerated
from gpujob.capacity.room import Room
from gpujob.sdk.insight.findings import Fact, Finding, Step, Topic, facts
from gpujob.sdk.insight.formatting import amount, count, plural, quantity, some
from gpujob.sdk.insight.why.claims import when_no_node_has
from gpujob.sdk.insight.why.evidence import Evidence


def too_large(evidence: Evidence, nodes: Sequence[Node]) -> list[Finding]:
    """Explain why the job fits on no nodes even when they are empty.

    A lasting reason comes before nodes that may return, and a single pod before the gang.
    """
    if not nodes:
        return [Finding(Topic.NODES_DOWN, "The cluster has no nodes.", steps=(Step("Add one."),))]
    alone = {task: fit(demand, nodes) for task, demand in evidence.single_pods.items()}
    gang = fit(evidence.gang, nodes)
    for kind in (Never, Busy):
        if homeless := {task: v for task, v in alone.items() if isinstance(v, kind)}:
            return [_no_node_for(evidence, nodes, task, v) for task, v in homeless.items()]
        if isinstance(gang, kind):
            return [_gang_too_large(evidence, nodes, gang)]
    return []


def needs(evidence: Evidence, demand: Demand, resource: str) -> tuple[Fact, ...]:
    """What the job asks for, such as `16 GPUs: 2 pods of 8`."""
    asks = demand.asks(resource)
    pods = {task: number for task, number in demand.cheapest(asks).items() if task in asks}
    total = amount(resource, demand.least(asks)) if pods else ""
    if resource == "pods" or sum(pods.values()) <= 1:
        return facts("Needs", total)
    parts = (
        f"{count(number, 'pod' if len(evidence.job.tasks) == 1 else f'{task} pod')} "
        f"of {quantity(resource, asks[task])}"
        for task, number in pods.items()
    )
    return facts("Needs", f"{total}: {', '.join(parts)}")


def _no_node_for(
    evidence: Evidence, nodes: Sequence[Node], task: str, verdict: Never | Busy
) -> Finding:
    shape = evidence.wanted.shapes[task]
    whose = "its pods" if len(evidence.job.tasks) == 1 else f"the pods of task {task}"
    large = [node for node in nodes if not node.lacks(shape.requests)]
    if verdict.rule is Barrier.POD_SIZE:
        return _too_large(evidence, nodes, shape, whose)
    if verdict.rule is Barrier.SELECTOR:
        which = "node" if len(large) == len(nodes) else "large enough node"
        return _unselected(shape, large, which, whose)
    if verdict.rule is Barrier.TAINT:
        selected = [node for node in large if not unmet_selectors(shape.spec, node)]
        return _tainted(shape, selected, whose, short_form=evidence.job.is_short_form)
    down = [node for node in large if could_admit(shape.spec, node)]
    return Finding(
        Topic.NODES_DOWN,
        f"Every node that could take {whose} is out of service.",
        facts("Nodes", *(_why_unusable(shape, node) for node in down)),
        (Step("It starts when one is back.", f"kubectl describe node {down[0].name}"),),
    )


def _too_large(evidence: Evidence, nodes: Sequence[Node], shape: Shape, whose: str) -> Finding:
    shortfalls = Counter(name for node in nodes for name in node.lacks(shape.requests))
    lacking = [name for name, short in shortfalls.items() if short == len(nodes)]
    if not lacking:
        asked = [amount(name, shape.requests[name]) for name in shortfalls]
        return Finding(
            Topic.TOO_LARGE,
            f"No one node has all that {whose} need, even when empty.",
            facts("Needs", f"{some(asked, 5)} in each pod"),
            (Step("Ask for less of one of them."), _add_nodes(evidence)),
        )
    resource = evidence.foremost(lacking)
    sizes = Counter(node.offers(resource) for node in nodes)
    each = facts("Needs", f"{amount(resource, shape.requests[resource])} in each pod")
    if not (largest := max(sizes)):
        step = when_no_node_has(resource, evidence, nodes)
        return Finding(Topic.TOO_LARGE, f"No node has any {plural(resource)}.", each, (step,))
    census = (
        f"{count(number, 'node')} with {amount(resource, size)}"
        for size, number in sorted(sizes.items(), reverse=True)
    )
    return Finding(
        Topic.TOO_LARGE,
        f"No node is large enough for {whose}, even when empty.",
        (*each, *facts("Cluster", *census, most=3)),
        (_smaller_pods(evidence, resource, largest, sizes[largest]), _add_nodes(evidence)),
    )


def _add_nodes(evidence: Evidence) -> Step:
    if evidence.waiting.reason == WaitReason.QUEUED and evidence.waiting.name:
        return Step("Or add nodes by hand.")  # It has no pods yet for an autoscaler to see.
    return Step("Or add nodes. If an autoscaler does that here, the job starts by itself.")


def _smaller_pods(evidence: Evidence, resource: str, largest: Decimal, nodes: int) -> Step:
    job = evidence.job
    advice = f"Ask for at most {amount(resource, largest)} in each pod"
    if any(resource in job.claimed_gpus(task) for task in job.tasks):
        return Step(f"{advice}: run it again with a smaller claim.")
    if not job.spec.gpus or resource != (job.spec.gpu_resource or GPU):
        return Step(f"{advice}: suspend the job, and change its resources.")
    pods = -(-job.spec.gpus * job.replicas // int(largest))
    spec = f'"gpus":{largest}'
    if pods <= nodes:
        advice += f". {count(pods, 'pod')} of {largest} would fit, if your code can span nodes"
        spec += f',"replicas":{pods}'
    patch = f"kubectl patch gj {job.name} --type merge -p '{{\"spec\":{{{spec}}}}}'"
    return Step(f"{advice}.", evidence.command(patch))


def _unselected(shape: Shape, large: Sequence[Node], which: str, whose: str) -> Finding:
    unmet = min((unmet_selectors(shape.spec, node) for node in large), key=len)
    on_offer = Counter(f"{k}={node.labels[k]}" for node in large for k in unmet if k in node.labels)
    offers = [f"{label} on {count(nodes, 'node')}" for label, nodes in on_offer.most_common()]
    advice = "Suspend the job and correct its nodeSelector (--node-selector), or label a node."
    return Finding(
        Topic.SELECTOR,
        f"No {which} matches the selector of {whose}.",
        (
            *facts("Wants", *unmet.values()),
            *facts("Cluster", *offers or [f"no {which} has that label"]),
        ),
        (Step(advice, "kubectl get nodes --show-labels"),),
    )


def _tainted(shape: Shape, nodes: Sequence[Node], whose: str, *, short_form: bool) -> Finding:
    # Tolerating the taint of a node in trouble is no cure.
    by_node = [[t for t in untolerated(shape.spec, node) if not t.is_passing] for node in nodes]
    taints = Counter(taint for found in by_node for taint in found)
    fewest = min(by_node, key=len)
    entries = ", ".join(f"{{key: {taint.key}, operator: Exists}}" for taint in fewest)
    flags = " ".join(f"--toleration {taint}" for taint in fewest)
    advice = (
        "If the job belongs on those nodes, suspend it and add to "
        f"{'spec.tolerations' if short_form else 'the tolerations in its template'}: [{entries}]"
        f"{f'. Or run it again with {flags}' if short_form else ''}"
    )
    return Finding(
        Topic.TAINT,
        f"Every node that could take {whose} has a taint that they do not tolerate.",
        facts("Taints", *(f"{taint} on {count(n, 'node')}" for taint, n in taints.most_common())),
        (Step(advice),),
    )


def _gang_too_large(evidence: Evidence, nodes: Sequence[Node], verdict: Never | Busy) -> Finding:
    gang, resource, room = evidence.gang, verdict.resource, Room(nodes, {})
    shapes = [gang.shapes[task] for task in gang.asks(resource)]
    pool = {node.name: node.offers(resource) for node in room.pool(shapes)}
    barred = (
        _why_unusable(shapes[0], n) for n in nodes if n.offers(resource) and n.name not in pool
    )
    most = sum(room.most(gang).values())
    cluster = f"{amount(resource, sum(pool.values(), Decimal()))} on {count(len(pool), 'node')}"
    if most < gang.quorum.size:
        cluster += f", with room for {count(most, 'pod')}"
    shown = (
        *needs(evidence, gang, resource),
        *facts("Cluster", cluster),
        *facts("Unusable", *barred),
    )
    opening = f"{gang.quorum.size:,} pods must start together, and"
    if isinstance(verdict, Never):
        steps = (Step("Make the job smaller.", evidence.scale_command(most)), _add_nodes(evidence))
        summary = f"{opening} would not fit even in an empty cluster."
        return Finding(Topic.TOO_LARGE, summary, shown, steps)
    step = Step("Wait for the nodes, or make the job smaller.", evidence.scale_command(most))
    return Finding(Topic.NODES_DOWN, f"{opening} too few nodes are in service.", shown, (step,))


def _why_unusable(shape: Shape, node: Node) -> str:
    """Say why a node cannot take a pod of this shape."""
    if node.trouble:
        return f"{node.name} is {node.trouble}"
    if lacking := node.lacks(shape.requests):
        return f"{node.name} has only {amount(lacking[0], node.offers(lacking[0]))}"
    if taints := untolerated(shape.spec, node):
        return f"{node.name} has the taint {taints[0]}"
    return f"{node.name} does not match the selector"
