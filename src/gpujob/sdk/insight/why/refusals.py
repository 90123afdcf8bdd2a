"""Objects that the controller cannot create, such as pods that a ResourceQuota refuses."""

from collections.abc import Iterator

from gpujob.api.reasons.waiting import LONGEST_RETRY, WaitReason
from gpujob.capacity import Busy, Demand, Never, Quota, fit_quota
from gpujob.capacity.quota import quota_needs
from gpujob.sdk.insight.findings import Finding, Step, Topic, facts
from gpujob.sdk.insight.formatting import amount, quantity
from gpujob.sdk.insight.why.busy import holders
from gpujob.sdk.insight.why.evidence import Evidence


def refusals(evidence: Evidence) -> Iterator[Finding]:
    waiting = evidence.waiting
    kind, name = "pod" if waiting.kind == "Pod" else waiting.kind, waiting.name
    look = evidence.command(f"kubectl describe {kind.lower()} {name}")
    match waiting.reason:
        case WaitReason.QUOTA_EXCEEDED:
            yield over_quota(evidence)
        case WaitReason.NAME_TAKEN:
            owner = waiting.owner.replace("/", " ")
            whose = f"belongs to {owner}" if owner else "is not this job's"
            delete = "Or delete that object, if it is not needed. The job then starts by itself."
            yield Finding(
                Topic.NAME_CLASH,
                f"It needs the name {name} for a {kind}, and that name is taken.",
                facts("Taken by", f"a {kind} that {whose}"),
                (Step("Submit the job under another name."), Step(delete, look)),
            )
        case WaitReason.EARLIER_JOB:
            summary = f"An earlier job with this name has left the {kind} {name} behind."
            step = Step("It should go within its grace period. If not, see what holds it.", look)
            yield Finding(Topic.NAME_CLASH, summary, steps=(step,))
        case WaitReason.CANNOT_CREATE | WaitReason.CANNOT_READ:
            verb = "read" if waiting.reason == WaitReason.CANNOT_READ else "create"
            what = f"{kind} {name}" if name else "the scheduler's objects"
            again = f"The controller tries again at least every {LONGEST_RETRY.seconds} s."
            yield Finding(
                Topic.REFUSED,
                f"The controller cannot {verb} {what}.",
                facts("Server", waiting.detail),
                (Step(f"Remove the cause. {again}"),),
            )


def over_quota(evidence: Evidence) -> Finding:
    job, name = evidence.job, evidence.waiting.name
    look = evidence.command(f"kubectl describe quota {name}")
    summary = f"Too little is left of the quota {name}."
    step = Step("Wait: it starts by itself when others in the namespace end.", look)
    quota = Quota.read(evidence.quota, job) if evidence.quota else None
    # With no shortfall to show, quote the server. The quota may just have been freed, or admission
    # may add to what the template asks for.
    if not quota or not (shortfall := _shortfall(evidence, quota)):
        return Finding(Topic.QUOTA, summary, facts("Server", evidence.waiting.detail), (step,))
    demand, verdict = shortfall
    if isinstance(verdict, Never):
        summary = f"It is larger than the whole quota {name}."
        step = Step("Make the job smaller, or ask for a larger quota.", look)
    key = verdict.resource
    resource = key.removeprefix("requests.").removeprefix("limits.").removeprefix("count/")
    left, hard = (quantity(resource, value) for value in (quota.left(key), quota.hard[key]))
    neighbours = (placed for placed in evidence.placed_pods if placed.namespace == job.namespace)
    shown = (
        *facts("Needs", amount(resource, quota_needs(demand)[key])),
        *facts("Left", f"{left} of {hard} ({key})"),
        *holders(evidence, neighbours, resource),
    )
    return Finding(Topic.QUOTA, summary, shown, (step,))


def _shortfall(evidence: Evidence, quota: Quota) -> tuple[Demand, Never | Busy] | None:
    """Which pods the quota refuses, and whether for good. None if they would fit now."""
    for demand in (evidence.gang, *evidence.single_pods.values()):
        if isinstance(verdict := fit_quota(demand, quota), Never):
            return demand, verdict
    job, created = evidence.job, evidence.created
    missing = {t: max(0, job.tasks[t].replicas - created.get(t, 0)) for t in evidence.wanted.pods}
    demand = Demand.all_of(job, missing, evidence.pod_specs)
    verdict = fit_quota(demand, quota)
    # `Never` counts as `Busy` here: pods beyond the gang can take turns, so their sum may pass the
    # whole quota.
    return (demand, Busy(verdict.resource)) if isinstance(verdict, Never | Busy) else None
