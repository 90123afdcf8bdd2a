"""Volume claims that are missing or unbound."""

from collections.abc import Iterator

from gpujob.api.job import Job
from gpujob.api.model import Object
from gpujob.api.reasons.waiting import WaitReason
from gpujob.manifests.volumes import claim_name
from gpujob.sdk.insight.findings import Finding, Step, Topic, facts
from gpujob.sdk.insight.why.evidence import Evidence


def claims_of(job: Job) -> list[str]:
    in_templates = (
        volume["persistentVolumeClaim"]["claimName"]
        for task in job.tasks.values()
        for volume in (task.template.get("spec") or {}).get("volumes") or ()
        if volume.get("persistentVolumeClaim")
    )
    return list(dict.fromkeys([*(claim_name(job, v) for v in job.spec.volumes), *in_templates]))


def claims(evidence: Evidence) -> Iterator[Finding]:
    job = evidence.job
    # The job's own claims are made just before its pods, so their absence is never the cause.
    own = {claim_name(job, volume) for volume in job.spec.volumes if volume.volume_claim}
    known = dict(evidence.claims)
    if evidence.waiting.reason == WaitReason.CLAIM_MISSING:
        known.setdefault(evidence.waiting.name, None)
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


def _is_unbound(evidence: Evidence, claim: Object) -> bool:
    # Many claims are bound only once a pod is placed, and are then not what the pod waits for.
    return "Volume" in evidence.scheduler.rules and claim.get("status", {}).get("phase") != "Bound"
