"""Placement for a user who may not list nodes, going by what others say of them."""

from collections.abc import Iterator, Sequence

from gpujob.api.names import GPU
from gpujob.capacity.scheduler_message import parse_scheduler_message
from gpujob.sdk.insight.findings import Finding, Step, Topic, facts
from gpujob.sdk.insight.why.busy import holders, too_few, wait_step
from gpujob.sdk.insight.why.room import Demand
from gpujob.sdk.insight.why.snapshot import Snapshot
from gpujob.sdk.insight.why.too_large import shape

NO_NODES = facts("Note", "You may not list nodes, so what is free is unknown.")


def without_nodes(snapshot: Snapshot, wanted: Sequence[Demand]) -> Iterator[Finding]:
    verdict = parse_scheduler_message(snapshot.scheduler_says)
    short_of = verdict.insufficient
    resource = GPU if GPU in short_of or not short_of else short_of[0]
    asked = any(resource in demand.requests for demand in wanted)
    needs = facts("Needs", shape(snapshot, wanted, resource) if asked else "")
    if short_of and verdict.hopeless:
        summary = "No node that it may use is large enough for its pods, even when empty."
        step = Step(f"Ask for less in each pod, or for nodes with more {resource}.")
        yield Finding(Topic.TOO_LARGE, summary, (*needs, *NO_NODES), (step,))
    elif " can never fit " in snapshot.status.message and (short_of or not verdict.brief):
        summary = "It would not fit even in an empty cluster."
        step = Step("Make the job smaller, or ask for more or larger nodes.")
        yield Finding(Topic.TOO_LARGE, summary, (*needs, *NO_NODES), (step,))
    elif short_of or (snapshot.status.given_back and not snapshot.scheduler_says):
        summary = too_few(resource) if short_of else "There is room for only some of its pods."
        shown = (*needs, *holders(snapshot, snapshot.placed_pods, resource), *NO_NODES)
        yield Finding(Topic.BUSY, summary, shown, (wait_step(snapshot),))
    elif "NodeAffinity" in verdict.rules:
        selector = {k: v for d in wanted for k, v in (d.spec.get("nodeSelector") or {}).items()}
        shown = (*facts("Wants", *(f"{key}={value}" for key, value in selector.items())), *NO_NODES)
        step = Step("Ask which labels the nodes have, and submit the job again with those.")
        yield Finding(Topic.SELECTOR, "No open node matches its selector.", shown, (step,))
    elif "Taint" in verdict.rules:
        step = Step("If the job belongs on those nodes, submit it again with a toleration.")
        yield Finding(Topic.TAINT, "Its pods do not tolerate the nodes' taints.", NO_NODES, (step,))
