"""Jobs that Kueue or Volcano has not let out of a queue."""

import re
from collections.abc import Iterator
from decimal import Decimal
from typing import NamedTuple

from gpujob.api.model import Object
from gpujob.api.names import GPU
from gpujob.api.units import parse_quantity
from gpujob.sdk.insight.findings import Fact, Finding, Step, Topic, facts
from gpujob.sdk.insight.formatting import count
from gpujob.sdk.insight.why.room import demands
from gpujob.sdk.insight.why.snapshot import Snapshot
from gpujob.sdk.insight.why.too_large import shape

_QUEUED = re.compile(
    r"Waiting for (Kueue|Volcano)\S* .*?admit .*?(?:from|to) queue ([^\s:;]+)(?:: (.*))?", re.DOTALL
)


class Queued(NamedTuple):
    keeper: str
    queue: str
    objection: str


def queued(message: str) -> Queued | None:
    match = _QUEUED.match(message)
    return Queued(match[1], match[2], match[3] or "") if match else None


def queues(snapshot: Snapshot) -> Iterator[Finding]:
    if not (entry := queued(snapshot.status.message)):
        return
    kueue = entry.keeper == "Kueue"
    kind = "localqueue" if kueue else "queue.scheduling.volcano.sh"
    if snapshot.queue_is_missing:
        step = Step(
            "Create it, or submit the job to one that exists.",
            snapshot.command(f"kubectl get {kind}"),
        )
        yield Finding(Topic.QUEUE, f"{entry.keeper} has no queue {entry.queue}.", steps=(step,))
        return
    advice = "Wait: it starts by itself when the queue has room."
    if not entry.objection:
        advice = f"{entry.keeper} has given no reason. If this lasts, check that it is running."
    wanted = demands(snapshot)
    numbers = _kueue_numbers(snapshot) if kueue else _volcano_numbers(snapshot.queue or {})
    yield Finding(
        Topic.QUEUE,
        f"{entry.keeper} has not admitted it from the queue {entry.queue}.",
        (
            *facts("Needs", shape(snapshot, wanted, GPU) if snapshot.job.gpus else ""),
            *numbers,
            *facts(entry.keeper, entry.objection),
        ),
        (Step(advice, snapshot.command(f"kubectl describe {kind} {entry.queue}")),),
    )


def _kueue_numbers(snapshot: Snapshot) -> tuple[Fact, ...]:
    """The quota is the cluster queue's. Without that, the local one has its own share."""
    if not (queue := snapshot.cluster_queue or snapshot.queue):
        return ()
    status = queue.get("status", {})
    flavors = (f for group in queue["spec"].get("resourceGroups", ()) for f in group["flavors"])
    limits = [r["nominalQuota"] for f in flavors for r in f["resources"] if r["name"] == GPU]
    reserved = (r for flavor in status.get("flavorsReservation", ()) for r in flavor["resources"])
    used = [resource.get("total", 0) for resource in reserved if resource["name"] == GPU]
    waiting, admitted = status.get("pendingWorkloads", 0), status.get("admittedWorkloads", 0)
    return (
        *facts("In use", _share(used, limits)),
        *facts("Queue", f"{count(waiting, 'workload')} waiting, {admitted:,} admitted"),
    )


def _volcano_numbers(queue: Object) -> tuple[Fact, ...]:
    status = queue.get("status", {})
    used, limit = status.get("allocated", {}), queue.get("spec", {}).get("capability", {})
    state = status.get("state", "Open")
    return (
        *facts("In use", _share([used.get(GPU, 0)], [limit[GPU]] if GPU in limit else [])),
        *facts("Queue", "" if state == "Open" else f"is {state}, and admits nothing"),
    )


def _share(used: list[str], limits: list[str]) -> str:
    taken, most = (int(sum(map(parse_quantity, part), Decimal())) for part in (used, limits))
    if limits:
        return f"{taken:,} of the queue's {count(most, 'GPU')}"
    return count(taken, "GPU") if taken else ""
