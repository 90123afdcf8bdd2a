"""What is left to say when no other finding applies."""

from gpujob.api.reasons.cause import CauseReason
from gpujob.api.reasons.messages import status_message
from gpujob.api.types.status import SUSPENDED, Phase
from gpujob.sdk.insight.findings import Fact, Finding, Step, Topic, facts
from gpujob.sdk.insight.why.evidence import Evidence


def describe_phase(evidence: Evidence) -> Finding:
    """The controller's own sentence, with what can be done in that phase."""
    status, name = evidence.status, evidence.job.name
    words = status.message or status_message(status.cause, status.waiting)
    summary = (words or f"It is {status.phase}").removesuffix(".") + "."
    shown: tuple[Fact, ...] = ()
    steps: tuple[Step, ...] = ()
    if status.phase in (Phase.ABORTED, Phase.ABORTING):
        how = "Resume it" if status.reason == SUSPENDED else "Once the cause is mended, resume it"
        steps = (Step(f"{how}.", evidence.command(f"gpujob resume {name}")),)
    elif status.reason == CauseReason.PREDECESSOR_FAILED and status.cause and status.cause.job:
        other, first = status.cause.job, status.cause.first_job or status.cause.job
        steps = (
            Step("See how that one ended.", evidence.command(f"gpujob why {first}")),
            Step(
                f"Once {other} runs again, put this one back in line.",
                evidence.command(f"gpujob rerun {name} --replace -d"),
            ),
        )
    elif status.backoff and status.backoff.until and status.backoff.until > evidence.now:
        shown = facts("Next try", f"in {evidence.until(status.backoff.until)}")
    elif status.phase.is_active and not evidence.job.replicas:
        steps = (Step("Give it pods.", evidence.command(f"gpujob scale {name} --replicas 1")),)
    return Finding(Topic.PHASE, summary, shown, steps)
