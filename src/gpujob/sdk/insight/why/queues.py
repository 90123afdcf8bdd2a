"""Jobs that a queue has not admitted, or is about to evict."""

from collections.abc import Iterator

from gpujob.api.names import GPU
from gpujob.api.reasons.waiting import WaitReason
from gpujob.gang import QueueUsage, queues_of
from gpujob.gang.admission import kueue
from gpujob.gang.admission.kueue.groups import is_partly_finished
from gpujob.gang.admission.kueue.names import SUCCEEDED_PODS_GATE
from gpujob.sdk.insight.findings import Fact, Finding, Step, Topic, facts
from gpujob.sdk.insight.formatting import amount, count, quantity
from gpujob.sdk.insight.why.evidence import Evidence
from gpujob.sdk.insight.why.too_large import needs

TURN_ON_THE_GATE = Step(
    f"Ask an administrator to turn on Kueue's feature gate {SUCCEEDED_PODS_GATE}, if it is off."
)
_USE_THEM_AGAIN = Step("Once the excluded nodes are mended, suspend and resume it to use them.")
_LET_THE_POOL_GROW = Step(
    "If the cluster must grow first, it will not: an autoscaler sees only pods, and Volcano allows "
    "none until the present nodes have room. Ask an administrator to remove the enqueue action "
    "from Volcano's settings, or submit the job with schedulerName default-scheduler."
)


def queues(evidence: Evidence) -> Iterator[Finding]:
    """Explain a job that waits in a queue."""
    waiting = evidence.waiting
    if waiting.reason != WaitReason.QUEUED:
        return
    system, name, reader = waiting.system, waiting.queue, queues_of(waiting.system)
    if reader and evidence.queue_is_missing:
        look = evidence.command(f"kubectl get {reader.kubectl_name}")
        step = Step("Create it, or submit the job to one that exists.", look)
        yield Finding(Topic.QUEUE, f"{system} has no queue {name}.", steps=(step,))
        return
    is_podless = bool(waiting.name)  # Its group must be admitted before it may have pods.
    room = "the queue and the present nodes have" if is_podless else "the queue has"
    advice = f"Wait: it starts by itself when {room} room."
    if not waiting.detail:
        advice = f"{system} has given no reason. If this lasts, check that it is running."
    look = evidence.command(f"kubectl describe {reader.kubectl_name} {name}") if reader else ""
    resource = evidence.foremost(evidence.gpu_resources) or GPU
    usage = reader.usage(evidence.queue, resource) if reader and evidence.queue else None
    yield Finding(
        Topic.QUEUE,
        f"{system} has not admitted it from the queue {name}.",
        (
            *needs(evidence, evidence.wanted, resource),
            *(_numbers(usage, resource) if usage else ()),
            *facts(system, waiting.detail),
            *facts("Excluded", *evidence.status.excluded_nodes),
        ),
        (
            Step(advice, look),
            *([_LET_THE_POOL_GROW] if is_podless else ()),
            *([_USE_THEM_AGAIN] if evidence.status.excluded_nodes else ()),
        ),
    )


def coming_eviction(evidence: Evidence) -> Iterator[Finding]:
    """Warn a running gang that Kueue may evict it for its finished pods."""
    is_queued = kueue.ADMISSION.applies(evidence.job) or any(p.queued for p in evidence.running)
    if is_queued and is_partly_finished(evidence.job):
        summary = "Some of its pods have succeeded, so Kueue may take it for unready and evict it."
        yield Finding(Topic.QUEUE, summary, steps=(TURN_ON_THE_GATE,))


def _numbers(usage: QueueUsage, resource: str) -> tuple[Fact, ...]:
    share = amount(resource, usage.used) if usage.used else ""
    if usage.limit is not None:
        share = f"{quantity(resource, usage.used)} of the queue's {amount(resource, usage.limit)}"
    line = ""
    if usage.waiting is not None:
        line = f"{count(usage.waiting, 'workload')} waiting, {usage.admitted or 0:,} admitted"
    closed = f"is {usage.closed}, and admits nothing" if usage.closed else ""
    return *facts("In use", share), *facts("Queue", line, closed)
