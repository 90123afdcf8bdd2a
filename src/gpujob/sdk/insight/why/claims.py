"""Claims for volumes or devices that are missing, unbound, not shared or of the wrong kind."""

from collections.abc import Iterator, Sequence

from gpujob.api.facts.claims import CLAIM, TEMPLATE
from gpujob.api.facts.gpus import is_claimed_gpu
from gpujob.api.facts.outputs import claim_of
from gpujob.api.job import Job
from gpujob.api.model import Object
from gpujob.api.pods.requests import mounted_claims
from gpujob.api.reasons.waiting import Waiting, WaitReason
from gpujob.capacity import Node
from gpujob.manifests.volumes import claim_name
from gpujob.sdk.insight.findings import Finding, Step, Topic, facts
from gpujob.sdk.insight.why.evidence import Evidence


def volume_claims_of(job: Job) -> list[str]:
    pods = (task.template.get("spec") or {} for task in job.tasks.values())
    in_templates = (name for pod in pods for name in mounted_claims(pod))
    names = [*(claim_name(job, v) for v in job.spec.volumes), *in_templates, claim_of(job.stored)]
    return list(dict.fromkeys(filter(None, names)))


def claims(evidence: Evidence) -> Iterator[Finding]:
    job = evidence.job
    # The job's own claims are made just before its pods, so their absence is never the cause.
    own = {claim_name(job, volume) for volume in job.spec.volumes if volume.volume_claim}
    known = dict(evidence.claims)
    waiting = evidence.waiting
    if waiting.reason == WaitReason.CLAIM_MISSING and not awaits_device_claim(waiting):
        known.setdefault(waiting.name, None)
    for name, claim in known.items():
        if claim is None and name not in own:
            step = Step(
                "Create it, and the job starts by itself. Or check the name.",
                evidence.command("kubectl get pvc"),
            )
            yield Finding(Topic.CLAIM, f"The claim {name} does not exist.", steps=(step,))
        elif claim and _is_unbound(evidence, claim):
            spec = claim["spec"]
            size = spec.get("resources", {}).get("requests", {}).get("storage", "a volume")
            yield Finding(
                Topic.CLAIM,
                f"The claim {name} has no volume.",
                (
                    *facts("Wants", f"{size}, of class {spec.get('storageClassName') or '(none)'}"),
                    *facts("Event", evidence.events.get(f"PersistentVolumeClaim/{name}", "")),
                ),
                (Step("Check that its class exists, and can provide it.", "kubectl get sc"),),
            )
        elif claim and _is_on_another_node(evidence, claim):
            modes = ", ".join(claim["spec"]["accessModes"])
            yield Finding(
                Topic.CLAIM,
                f"The job's pods cannot share the claim {name}, which is {modes}.",
                steps=(
                    Step("Use one that is ReadWriteMany.", evidence.command("gpujob volume list")),
                ),
            )


def _is_on_another_node(evidence: Evidence, claim: Object) -> bool:
    """Whether a pod waits for a volume that one node at a time can have, and that a peer has."""
    nodes = {pod.node for pod in evidence.pods or () if pod.node and not pod.has_ended}
    is_kept_off = nodes and "VolumeElsewhere" in evidence.scheduler.rules
    if not (evidence.pending and (len(nodes) > 1 or is_kept_off)):
        return False
    return {"ReadWriteMany", "ReadOnlyMany"}.isdisjoint(claim["spec"]["accessModes"])


def _is_unbound(evidence: Evidence, claim: Object) -> bool:
    # Many claims are bound only once a pod is placed, and are then not what the pod waits for.
    return "Volume" in evidence.scheduler.rules and claim.get("status", {}).get("phase") != "Bound"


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
