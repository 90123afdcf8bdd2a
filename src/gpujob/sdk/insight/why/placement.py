"""Why pods have no node."""

from collections.abc import Iterator, Sequence
from datetime import timedelta

from msgspec.structs import replace

from gpujob.capacity.scheduler_message import in_brief
from gpujob.sdk.insight.findings import Fact, Finding, Step, Topic, facts
from gpujob.sdk.insight.formatting import count
from gpujob.sdk.insight.why.busy import contention
from gpujob.sdk.insight.why.room import Demand, demands
from gpujob.sdk.insight.why.snapshot import Situation
from gpujob.sdk.insight.why.too_large import misfits
from gpujob.sdk.insight.why.without_nodes import NO_NODES, hearsay

_SCHEDULER_PATIENCE = timedelta(seconds=10)


def placement(situation: Situation) -> Iterator[Finding]:
    if not situation.seeks_nodes or not (wanted := demands(situation)):
        return
    if situation.nodes is None:
        found = list(hearsay(situation, wanted))
    else:
        found = list(misfits(situation, wanted)) or list(contention(situation, wanted))
    found += _unjudged(situation, wanted)  # Room alone would not start such pods.
    if not found and situation.scheduler_says:
        found = [_turned_down(situation)]
    elif not found and situation.unplaced:
        found = [Finding(Topic.STARTING, "Its pods have just been created, and are being placed.")]
    if found:
        yield replace(found[0], facts=(*found[0].facts, *_from_cluster(situation)))
        yield from found[1:]


def _unjudged(situation: Situation, wanted: Sequence[Demand]) -> Iterator[Finding]:
    """Pods that no scheduler has looked at."""
    oldest = min(situation.unplaced, key=lambda pod: pod.created, default=None)
    if gates := {gate["name"] for d in wanted for gate in d.spec.get("schedulingGates") or ()}:
        yield Finding(
            Topic.SCHEDULER,
            "Its pods are kept from the scheduler by a gate.",
            facts("Gates", *sorted(gates)),
            (Step("Whatever set the gate must remove it. Check that it is running."),),
        )
    elif (
        oldest
        and not situation.scheduler_says
        and situation.now - oldest.created > _SCHEDULER_PATIENCE
    ):
        name = situation.pod_specs.get(oldest.task, {}).get("schedulerName", "default-scheduler")
        yield Finding(
            Topic.SCHEDULER,
            f"No scheduler has answered for {oldest.name} in {situation.since(oldest.created)}.",
            facts("Wants", f"the scheduler {name}"),
            (Step("Check that a scheduler of that name is running, or correct schedulerName."),),
        )


def _turned_down(situation: Situation) -> Finding:
    """By a rule that only the scheduler evaluates."""
    pods = situation.unplaced
    look = situation.command(f"kubectl describe pod {pods[0].name}") if pods else ""
    steps = (Step("Check the pod's affinity, topology, ports and volumes.", look),)
    if situation.nodes is None:
        return Finding(Topic.SCHEDULER, "The scheduler turns its pods down.", NO_NODES, steps)
    return Finding(Topic.SCHEDULER, "Nodes have room, but the scheduler refuses them.", (), steps)


def _from_cluster(situation: Situation) -> tuple[Fact, ...]:
    event = situation.events.get(f"Pod/{situation.unplaced[0].name}") if situation.unplaced else ""
    turns = ""
    if given := situation.status.given_back:
        turns = f"its pods {count(given.count, 'time')}, as only some could be placed"
        if given.retry_at > situation.now:
            turns += f"; next try in {situation.until(given.retry_at)}"
    return (
        *facts("Scheduler", in_brief(situation.scheduler_says)),
        *facts("Gave back", turns),
        *facts("Event", event or ""),
    )
