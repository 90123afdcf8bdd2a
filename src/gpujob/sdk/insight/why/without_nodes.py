"""Placement for a user who may not list nodes, going by what others say of them."""

from collections.abc import Iterator

from gpujob.api.reasons.waiting import WaitReason
from gpujob.sdk.insight.findings import Finding, Step, Topic, facts
from gpujob.sdk.insight.why.busy import holders, too_few, wait_step
from gpujob.sdk.insight.why.evidence import Evidence
from gpujob.sdk.insight.why.too_large import needs

NO_NODES = facts("Note", "You may not list nodes, so what is free is unknown.")


def without_nodes(evidence: Evidence) -> Iterator[Finding]:
    verdict, wanted = evidence.scheduler, evidence.wanted
    short_of = verdict.insufficient
    resource = evidence.foremost(short_of or evidence.gpu_resources)
    asked = needs(evidence, wanted, resource)
    if short_of and verdict.hopeless:
        summary = "No node that it may use is large enough for its pods, even when empty."
        step = Step(f"Ask for less in each pod, or for nodes with more {resource}.")
        yield Finding(Topic.TOO_LARGE, summary, (*asked, *NO_NODES), (step,))
    elif evidence.waiting.reason == WaitReason.NEVER_FITS and (short_of or not verdict.rules):
        summary = "It would not fit even in an empty cluster."
        step = Step("Make the job smaller, or ask for more or larger nodes.")
        shown = (*needs(evidence, evidence.gang, resource), *NO_NODES)
        yield Finding(Topic.TOO_LARGE, summary, shown, (step,))
    elif short_of or (evidence.status.given_back and not verdict.message):
        summary = too_few(resource) if short_of else "There is room for only some of its pods."
        shown = (*asked, *holders(evidence, evidence.placed_pods, resource), *NO_NODES)
        yield Finding(Topic.BUSY, summary, shown, (wait_step(evidence),))
    elif "NodeAffinity" in verdict.rules:
        specs = (shape.spec for shape in wanted.shapes.values())
        selector = {k: v for spec in specs for k, v in (spec.get("nodeSelector") or {}).items()}
        shown = (*facts("Wants", *(f"{key}={value}" for key, value in selector.items())), *NO_NODES)
        step = Step(
            "Ask which labels the nodes have, for the job's nodeSelector (--node-selector)."
        )
        yield Finding(Topic.SELECTOR, "No open node matches its selector.", shown, (step,))
    elif "Taint" in verdict.rules:
        step = Step("If the job belongs on those nodes, it needs tolerations (--toleration).")
        yield Finding(Topic.TAINT, "Its pods do not tolerate the nodes' taints.", NO_NODES, (step,))
