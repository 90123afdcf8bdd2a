"""Jobs that a scheduler or an admission system has not let out of its queue."""

from collections.abc import Iterator

from gpujob.api.names import GPU
from gpujob.api.reasons.waiting import WaitReason
from gpujob.gang import QueueUsage, queues_of
from gpujob.sdk.insight.findings import Fact, Finding, Step, Topic, facts
from gpujob.sdk.insight.formatting import amount, count, quantity
from gpujob.sdk.insight.why.evidence import Evidence
from gpujob.sdk.insight.why.too_large import needs


def queues(evidence: Evidence) -> Iterator[Finding]:
    waiting = evidence.waiting
    if waiting.reason != WaitReason.QUEUED:
        return
    system, name, reader = waiting.system, waiting.queue, queues_of(waiting.system)
    if reader and evidence.queue_is_missing:
        look = evidence.command(f"kubectl get {reader.kubectl_name}")
        step = Step("Create it, or submit the job to one that exists.", look)
        yield Finding(Topic.QUEUE, f"{system} has no queue {name}.", steps=(step,))
        return
    advice = "Wait: it starts by itself when the queue has room."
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
        ),
        (Step(advice, look),),
    )


def _numbers(usage: QueueUsage, resource: str) -> tuple[Fact, ...]:
    share = amount(resource, usage.used) if usage.used else ""
    if usage.limit is not None:
        share = f"{quantity(resource, usage.used)} of the queue's {amount(resource, usage.limit)}"
    line = ""
    if usage.waiting is not None:
        line = f"{count(usage.waiting, 'workload')} waiting, {usage.admitted or 0:,} admitted"
    closed = f"is {usage.closed}, and admits nothing" if usage.closed else ""
    return *facts("In use", share), *facts("Queue", line, closed)
