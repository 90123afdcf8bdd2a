"""Why pods have no node."""

from collections.abc import Iterator
from datetime import timedelta

from msgspec.structs import replace

from gpujob.api.reasons.waiting import WaitReason
from gpujob.sdk.insight.findings import Fact, Finding, Step, Topic, facts
from gpujob.sdk.insight.formatting import count
from gpujob.sdk.insight.why.busy import busy, holders, too_few, wait_step
from gpujob.sdk.insight.why.evidence import Evidence
from gpujob.sdk.insight.why.too_large import needs, too_large

_SCHEDULER_PATIENCE = timedelta(seconds=10)


def placement(evidence: Evidence) -> Iterator[Finding]:
    """Explain unplaced pods: too large, no room now, or refused by the scheduler."""
    if not (evidence.seeks_nodes and evidence.wanted.pods):
        return
    if evidence.nodes is None:
        found = list(without_nodes(evidence))
    else:
        found = too_large(evidence, evidence.nodes) or list(busy(evidence, evidence.nodes))
    found += _unjudged(evidence)  # Room alone would not start such pods.
    if not found and evidence.scheduler.message:
        found = [_turned_down(evidence)]
    elif not found and evidence.unplaced:
        found = [Finding(Topic.STARTING, "Its pods have just been created, and are being placed.")]
    if found:
        yield replace(found[0], facts=(*found[0].facts, *_from_cluster(evidence)))
        yield from found[1:]


def _unjudged(evidence: Evidence) -> Iterator[Finding]:
    """Explain pods that no scheduler has looked at."""
    oldest = min(evidence.unplaced, key=lambda pod: pod.created, default=None)
    specs = (shape.spec for shape in evidence.wanted.shapes.values())
    if gates := {gate["name"] for spec in specs for gate in spec.get("schedulingGates") or ()}:
        yield Finding(
            Topic.SCHEDULER,
            "Its pods are kept from the scheduler by a gate.",
            facts("Gates", *sorted(gates)),
            (Step("Whatever set the gate must remove it. Check that it is running."),),
        )
    elif (
        oldest
        and not evidence.scheduler.message
        and evidence.now - oldest.created > _SCHEDULER_PATIENCE
    ):
        name = evidence.pod_specs.get(oldest.task, {}).get("schedulerName", "default-scheduler")
        yield Finding(
            Topic.SCHEDULER,
            f"No scheduler has answered for {oldest.name} in {evidence.since(oldest.created)}.",
            facts("Wants", f"the scheduler {name}"),
            (Step("Check that a scheduler of that name is running, or correct schedulerName."),),
        )


def _turned_down(evidence: Evidence) -> Finding:
    """Explain pods that were refused by a rule which only the scheduler evaluates."""
    pods = evidence.unplaced
    look = evidence.command(f"kubectl describe pod {pods[0].name}") if pods else ""
    steps = (Step("Check the pod's affinity, topology, ports and volumes.", look),)
    note = _hidden(evidence) if evidence.nodes is None else ()
    if "Claim" in evidence.scheduler.rules:
        advice = "Wait for such devices, or check the selectors of its claims and their classes."
        step = Step(advice, evidence.command("kubectl describe resourceclaims"))
        return Finding(
            Topic.CLAIM, "No node has free devices that match its claims.", note, (step,)
        )
    if evidence.nodes is None:
        return Finding(Topic.SCHEDULER, "The scheduler turns its pods down.", note, steps)
    return Finding(Topic.SCHEDULER, "Nodes have room, but the scheduler refuses them.", (), steps)


def _hidden(evidence: Evidence) -> tuple[Fact, ...]:
    return facts("Note", f"You may not list {evidence.hidden}, so what is free is unknown.")


def _from_cluster(evidence: Evidence) -> tuple[Fact, ...]:
    event = evidence.events.get(f"Pod/{evidence.unplaced[0].name}") if evidence.unplaced else ""
    turns = ""
    if given := evidence.status.given_back:
        turns = f"its pods {count(given.count, 'time')}, as only some could be placed"
        if given.retry_at > evidence.now:
            turns += f"; next try in {evidence.until(given.retry_at)}"
    return (
        *facts("Scheduler", evidence.scheduler.brief or evidence.scheduler.message),
        *facts("Gave back", turns),
        *facts("Event", event or ""),
    )


def without_nodes(evidence: Evidence) -> Iterator[Finding]:
    """Explain unplaced pods from the scheduler's message, for a user who may not list nodes."""
    verdict, wanted = evidence.scheduler, evidence.wanted
    short_of, note = verdict.insufficient, _hidden(evidence)
    resource = evidence.foremost(short_of or evidence.gpu_resources)
    asked = needs(evidence, wanted, resource)
    if short_of and verdict.hopeless:
        summary = "No node that it may use is large enough for its pods, even when empty."
        step = Step(f"Ask for less in each pod, or for nodes with more {resource}.")
        yield Finding(Topic.TOO_LARGE, summary, (*asked, *note), (step,))
    elif evidence.waiting.reason == WaitReason.NEVER_FITS and (short_of or not verdict.rules):
        summary = "It would not fit even in an empty cluster."
        step = Step("Make the job smaller, or ask for more or larger nodes.")
        shown = (*needs(evidence, evidence.gang, resource), *note)
        yield Finding(Topic.TOO_LARGE, summary, shown, (step,))
    elif short_of or (evidence.status.given_back and not verdict.message):
        summary = too_few(resource) if short_of else "There is room for only some of its pods."
        shown = (*asked, *holders(evidence, evidence.placed_pods, resource), *note)
        yield Finding(Topic.BUSY, summary, shown, (wait_step(evidence),))
    elif "NodeAffinity" in verdict.rules:
        specs = (shape.spec for shape in wanted.shapes.values())
        selector = {k: v for spec in specs for k, v in (spec.get("nodeSelector") or {}).items()}
        shown = (*facts("Wants", *(f"{key}={value}" for key, value in selector.items())), *note)
        step = Step(
            "Ask which labels the nodes have, for the job's nodeSelector (--node-selector)."
        )
        yield Finding(Topic.SELECTOR, "No open node matches its selector.", shown, (step,))
    elif "Taint" in verdict.rules:
        step = Step("If the job belongs on those nodes, it needs tolerations (--toleration).")
        yield Finding(Topic.TAINT, "Its pods do not tolerate the nodes' taints.", note, (step,))
