"""Objects that the controller cannot create."""

from collections.abc import Iterator

from gpujob.api.reasons.waiting import LONGEST_RETRY, WaitReason
from gpujob.sdk.insight.findings import Finding, Step, Topic, facts
from gpujob.sdk.insight.why.evidence import Evidence
from gpujob.sdk.insight.why.quota import over_quota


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
