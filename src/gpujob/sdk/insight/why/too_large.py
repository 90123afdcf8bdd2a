"""Jobs that would not be placed even if every node were empty."""

from collections import Counter
from collections.abc import Iterator, Sequence
from decimal import Decimal

from gpujob.api.names import GPU
from gpujob.capacity.matching import unmet_selectors, untolerated
from gpujob.capacity.nodes import Node
from gpujob.sdk.insight.findings import Finding, Step, Topic, facts
from gpujob.sdk.insight.formatting import amount, count, plural, quantity, some
from gpujob.sdk.insight.why.room import Demand, needed, pool, scarce
from gpujob.sdk.insight.why.snapshot import Snapshot

_ADD_NODES = Step("Or add nodes. If an autoscaler does that here, the job starts by itself.")


def too_large(snapshot: Snapshot, wanted: Sequence[Demand]) -> Iterator[Finding]:
    if not snapshot.nodes:
        yield Finding(Topic.NODES_DOWN, "The cluster has no nodes.", steps=(Step("Add one."),))
    elif homeless := [demand for demand in wanted if not demand.usable_nodes]:
        yield from (_no_node_for(snapshot, demand) for demand in homeless)
    elif snapshot.job.is_gang:
        yield from _gang_too_large(snapshot, wanted)


def shape(snapshot: Snapshot, wanted: Sequence[Demand], resource: str) -> str:
    """Such as `16 GPUs: 2 pods of 8`."""
    asking = [demand for demand in wanted if resource in demand.requests]
    total = amount(resource, needed(asking, resource))
    if resource == "pods" or sum(demand.count for demand in asking) == 1:
        return total
    parts = (
        f"{count(d.count, 'pod' if len(snapshot.job.tasks) == 1 else f'{d.task} pod')} "
        f"of {quantity(resource, d.requests[resource])}"
        for d in asking
    )
    return f"{total}: {', '.join(parts)}"


def _no_node_for(snapshot: Snapshot, demand: Demand) -> Finding:
    """Narrows the nodes down, and blames the rule that rules out the last of them."""
    whose = "its pods" if len(snapshot.job.tasks) == 1 else f"the pods of task {demand.task}"
    if not (large := [node for node in demand.nodes if not demand.outgrows(node)]):
        return _too_large(snapshot, demand, whose)
    if not (selected := [node for node in large if not unmet_selectors(demand.spec, node)]):
        return _unselected(demand, large, whose)
    if not (working := [node for node in selected if not node.trouble]):
        return Finding(
            Topic.NODES_DOWN,
            f"Every node that could take {whose} is out of service.",
            facts("Nodes", *(f"{node.name} is {node.trouble}" for node in selected)),
            (Step("It starts when one is back.", f"kubectl describe node {selected[0].name}"),),
        )
    return _tainted(demand, working, whose)


def _too_large(snapshot: Snapshot, demand: Demand, whose: str) -> Finding:
    shortfalls = Counter(name for node in demand.nodes for name in demand.outgrows(node))
    lacking = [name for name, nodes in shortfalls.items() if nodes == len(demand.nodes)]
    if not lacking:
        asked = [amount(name, demand.requests[name]) for name in shortfalls]
        return Finding(
            Topic.TOO_LARGE,
            f"No one node has all that {whose} need, even when empty.",
            facts("Needs", f"{some(asked, 5)} in each pod"),
            (Step("Ask for less of one of them."), _ADD_NODES),
        )
    resource = GPU if GPU in lacking else lacking[0]
    sizes = Counter(node.allocatable.get(resource, Decimal()) for node in demand.nodes)
    needs = facts("Needs", f"{amount(resource, demand.requests[resource])} in each pod")
    if not (largest := max(sizes)):
        advice = f"Add nodes that have {resource}, or check that its device plugin is running."
        return Finding(
            Topic.TOO_LARGE, f"No node has any {plural(resource)}.", needs, (Step(advice),)
        )
    census = (
        f"{count(nodes, 'node')} with {amount(resource, size)}"
        for size, nodes in sorted(sizes.items(), reverse=True)
    )
    return Finding(
        Topic.TOO_LARGE,
        f"No node is large enough for {whose}, even when empty.",
        (*needs, *facts("Cluster", *census, most=3)),
        (_smaller_pods(snapshot, demand, resource, largest), _ADD_NODES),
    )


def _smaller_pods(snapshot: Snapshot, demand: Demand, resource: str, largest: Decimal) -> Step:
    advice = f"Ask for at most {amount(resource, largest)} in each pod"
    if resource != GPU or not snapshot.job.is_short_form:
        return Step(f"{advice}, and submit the job again.")
    total = int(needed([demand], GPU))
    pods = -(-total // int(largest))
    spec = f'"gpus":{largest}'
    if pods <= sum(int(node.gpus // largest) for node in demand.nodes):
        advice += f". {count(pods, 'pod')} of {largest} would fit, if your code can span nodes"
        spec += f',"replicas":{pods}'
    patch = f"kubectl patch gj {snapshot.job.name} --type merge -p '{{\"spec\":{{{spec}}}}}'"
    return Step(f"{advice}.", snapshot.command(patch))


def _unselected(demand: Demand, large: Sequence[Node], whose: str) -> Finding:
    unmet = min((unmet_selectors(demand.spec, node) for node in large), key=len)
    on_offer = Counter(f"{k}={node.labels[k]}" for node in large for k in unmet if k in node.labels)
    offers = [f"{label} on {count(nodes, 'node')}" for label, nodes in on_offer.most_common()]
    which = "node" if len(large) == len(demand.nodes) else "large enough node"
    return Finding(
        Topic.SELECTOR,
        f"No {which} matches the selector of {whose}.",
        (
            *facts("Wants", *unmet.values()),
            *facts("Cluster", *offers or [f"no {which} has that label"]),
        ),
        (
            Step(
                "Correct the selector and submit the job again, or label a node.",
                "kubectl get nodes --show-labels",
            ),
        ),
    )


def _tainted(demand: Demand, nodes: Sequence[Node], whose: str) -> Finding:
    by_node = [untolerated(demand.spec, node) for node in nodes]
    taints = Counter(taint for found in by_node for taint in found)
    # Kubernetes sets its own taints on nodes in trouble, and tolerating those is no cure.
    curable = [found for found in by_node if not any("kubernetes.io/" in t.key for t in found)]
    step = Step("It starts when the taint is lifted.", f"kubectl describe node {nodes[0].name}")
    if curable:
        entries = (f"{{key: {taint.key}, operator: Exists}}" for taint in min(curable, key=len))
        step = Step(
            "If the job belongs on those nodes, submit it again with this in its pod template: "
            f"tolerations: [{', '.join(entries)}]"
        )
    return Finding(
        Topic.TAINT,
        f"Every node that could take {whose} has a taint that they do not tolerate.",
        facts("Taints", *(f"{taint} on {count(n, 'node')}" for taint, n in taints.most_common())),
        (step,),
    )


def _gang_too_large(snapshot: Snapshot, wanted: Sequence[Demand]) -> Iterator[Finding]:
    pods = sum(demand.count for demand in wanted)
    gang = min(snapshot.job.gang_size, pods)
    room = sum(min(demand.count, demand.room({})) for demand in wanted)
    if not (resource := scarce(wanted, {})) or (gang < pods and room >= gang):
        return
    nodes = pool(wanted, resource)
    total = sum((node.allocatable[resource] for node in nodes), Decimal())
    usable = {node.name for node in nodes}
    barred = [n for n in snapshot.nodes or () if n.allocatable.get(resource)]
    barred = [node for node in barred if node.name not in usable]
    fits = f", with room for {count(room, 'pod')}" if room < gang else ""
    smaller = Step("Make the job smaller.", snapshot.scale_command(room))
    yield Finding(
        Topic.TOO_LARGE,
        f"{gang:,} pods must start together, and would not fit even in an empty cluster.",
        (
            *facts("Needs", shape(snapshot, wanted, resource)),
            *facts("Cluster", f"{amount(resource, total)} on {count(len(nodes), 'node')}{fits}"),
            *facts("Unusable", *(f"{node.name} {_bar(wanted, resource, node)}" for node in barred)),
        ),
        (smaller, _ADD_NODES),
    )


def _bar(wanted: Sequence[Demand], resource: str, node: Node) -> str:
    demand = next(demand for demand in wanted if resource in demand.requests)
    if node.trouble:
        return f"is {node.trouble}"
    if lacking := demand.outgrows(node):
        return f"has only {amount(lacking[0], node.allocatable.get(lacking[0], Decimal()))}"
    if taints := untolerated(demand.spec, node):
        return f"has the taint {taints[0]}"
    return "does not match the selector"
