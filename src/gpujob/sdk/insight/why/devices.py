"""Device claims that are missing, and GPUs that are asked for in the wrong way."""

from collections.abc import Iterator, Sequence

from gpujob.api.facts.claims import CLAIM, TEMPLATE
from gpujob.api.facts.gpus import is_claimed_gpu
from gpujob.api.reasons.waiting import Waiting, WaitReason
from gpujob.capacity import Node
from gpujob.sdk.insight.findings import Finding, Step, Topic
from gpujob.sdk.insight.why.evidence import Evidence


def awaits_device_claim(waiting: Waiting) -> bool:
    return waiting.reason == WaitReason.CLAIM_MISSING and waiting.kind in (CLAIM, TEMPLATE)


def missing_device_claim(evidence: Evidence) -> Iterator[Finding]:
    if awaits_device_claim(waiting := evidence.waiting):
        look = evidence.command(f"kubectl get {waiting.kind.lower()}s")
        step = Step("Create it, and the job starts by itself. Or check the name.", look)
        summary = f"The {waiting.kind} {waiting.name} does not exist."
        yield Finding(Topic.CLAIM, summary, steps=(step,))


def when_no_node_has(resource: str, evidence: Evidence, nodes: Sequence[Node]) -> Step:
    """Advice for a resource that no node offers. The nodes may hand their GPUs out another way."""
    if is_claimed_gpu(resource):
        driver = resource.partition("/")[0]
        advice = f"Add nodes that have them, or check that the driver {driver} is running."
        if any(n.gpus() and not any(map(is_claimed_gpu, n.allocatable)) for n in nodes):
            advice += " For the GPUs of a device plugin, use --gpus in place of the claim."
        return Step(advice, "kubectl get resourceslices")
    is_claimed = any(is_claimed_gpu(name) for node in nodes for name in node.allocatable)
    if is_claimed and resource in evidence.gpu_resources:
        advice = "The nodes hand out GPUs by claims. In place of --gpus, pass --gpu-claim TEMPLATE."
        return Step(advice, evidence.command("kubectl get resourceclaimtemplates"))
    return Step(f"Add nodes that have {resource}, or check that its device plugin is running.")
