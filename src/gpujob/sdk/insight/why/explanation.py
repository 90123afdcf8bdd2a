"""The report of `why`: runs every kind of finding, and puts the most pressing first."""

from datetime import datetime

from gpujob.api.printable import printable
from gpujob.api.reasons.cause import MAX_DISRUPTIONS, CauseReason
from gpujob.api.reasons.messages import status_message
from gpujob.api.reasons.stored_cause import cause_of
from gpujob.api.types.resource import GpuJob, phase_name
from gpujob.api.types.status import Failure, Phase
from gpujob.kube import Client
from gpujob.sdk.insight import reads
from gpujob.sdk.insight.findings import Fact, Finding, Result, Step, Topic, facts
from gpujob.sdk.insight.formatting import duration
from gpujob.sdk.insight.reports.timeline import phase_began
from gpujob.sdk.insight.why.claims import claims, missing_device_claim
from gpujob.sdk.insight.why.collect import KnownPods, ReadCluster, gather
from gpujob.sdk.insight.why.containers import containers
from gpujob.sdk.insight.why.dependencies import dependencies, predecessors
from gpujob.sdk.insight.why.evidence import Evidence
from gpujob.sdk.insight.why.failures import first_cause, hold
from gpujob.sdk.insight.why.hangs import at_breakpoints, divergence, liveness
from gpujob.sdk.insight.why.no_controller import no_controller
from gpujob.sdk.insight.why.placement import placement
from gpujob.sdk.insight.why.queues import coming_eviction, queues
from gpujob.sdk.insight.why.refusals import refusals
from gpujob.sdk.insight.why.spares import spares

# These are true of many a job that is getting on, and so come last.
_ROUTINE = (Topic.STARTING, Topic.DEPENDENCY)
_LASTING = (Topic.TOO_LARGE, Topic.SELECTOR, Topic.TAINT)


class Explanation(Result, frozen=True):
    namespace: str
    name: str
    phase: Phase | None
    """None until a controller has seen the job."""
    since: datetime | None
    time: datetime
    findings: tuple[Finding, ...]
    """At least one, the most pressing first."""
    suspended: bool = False
    """Whether a suspension is why it is Aborting or Aborted."""

    @property
    def first_cause(self) -> Failure | None:
        return next((finding.failure for finding in self.findings if finding.failure), None)

    @property
    def headline(self) -> str:
        """One sentence with the job's name, its phase, and since when."""
        age = duration(self.time - self.since) if self.since else ""
        if self.phase is None:
            return f"{self.name} was submitted {age} ago."
        phase = phase_name(self.phase, self.suspended)
        if not age:
            return f"{self.name} is {phase}."
        if self.phase.is_final:
            return f"{self.name} ended as {phase} {age} ago."
        return f"{self.name} has been {phase} for {age}."

    def __repr__(self) -> str:
        """The whole answer as plain text, for a notebook."""
        lines = [self.headline]
        for finding in self.findings:
            whose, words = finding.last_words
            lines += ["", finding.summary, *(f"{f.label}: {f.text}" for f in finding.facts)]
            lines += [f"{whose}: {text}" for text in words]
            lines += [f"Next: {step.advice} {step.command}".rstrip() for step in finding.steps]
        return printable("\n".join(lines))


async def explain(
    client: Client,
    stored: GpuJob,
    read_cluster: ReadCluster,
    known: KnownPods | None = None,
    *,
    read_stacks: bool = True,
) -> Explanation:
    """Why the job waits, failed or is silent, from as much as the user may read."""
    if (answered := await reads.once_answered(client, stored)) is not stored:
        stored, known = answered, None  # Its pods may have changed meanwhile.
    return reason_about(await gather(client, stored, read_cluster, known, read_stacks=read_stacks))


def reason_about(evidence: Evidence) -> Explanation:
    """Turn evidence into an explanation, with no I/O."""
    stored = evidence.job.stored
    return Explanation(
        stored.namespace,
        stored.name,
        stored.status.phase if stored.status else None,
        phase_began(stored, evidence.now),
        evidence.now,
        (*divergence(evidence), *_findings(evidence)),
        stored.suspended,
    )


def _findings(evidence: Evidence) -> list[Finding]:
    if evidence.job.stored.metadata.deletion_timestamp:
        return [Finding(Topic.PHASE, "It is being deleted, and goes when its pods have.")]
    if neglected := list(no_controller(evidence)):
        return neglected  # The status is out of date, so nothing else can be trusted.
    phase = evidence.status.phase
    cause = list(first_cause(evidence))
    if held := list(hold(evidence)):
        return [*cause, *held]
    in_general = describe_phase(evidence)
    if phase not in (Phase.PENDING, Phase.RUNNING):
        # That one failure ends a job which has no retries goes without saying.
        end = cause_of(evidence.status)
        spent = end and end.exhausted and (end.limit or end.exhausted == MAX_DISRUPTIONS)
        obvious = cause and phase is Phase.FAILED and not spent
        return cause if obvious else [*cause, in_general]
    waits = _waits(evidence)
    if not waits and (_has_a_reason(evidence) or phase is Phase.PENDING):
        waits = [in_general]
    found = [*waits, *([*at_breakpoints(evidence)] or liveness(evidence)), *cause] or [in_general]
    return [*found, *coming_eviction(evidence), *spares(evidence)]


def _has_a_reason(evidence: Evidence) -> bool:
    """Whether the status gives a reason, which is shown as it is if no finding explains it."""
    return bool(evidence.status.waiting or evidence.status.message)


def _waits(evidence: Evidence) -> list[Finding]:
    """The findings about what the job waits for, with the routine ones last."""
    before = [*predecessors(evidence), *queues(evidence), *refusals(evidence), *claims(evidence)]
    before += missing_device_claim(evidence)
    status = evidence.status
    no_pods = not any(evidence.created.values()) and not evidence.pods and not status.given_back
    if no_pods and not before and _has_a_reason(evidence) and not evidence.scheduler.message:
        before = [describe_phase(evidence)]  # Free GPUs would not help it yet.
    placing = list(placement(evidence))
    if before:
        # Of what would come next, only that which no wait can mend is worth saying now.
        placing = [finding for finding in placing if finding.topic in _LASTING]
    found = [*before, *placing, *containers(evidence), *dependencies(evidence)]
    return sorted(found, key=lambda finding: finding.topic in _ROUTINE)


def describe_phase(evidence: Evidence) -> Finding:
    """The controller's own sentence, with what can be done in that phase."""
    status, name = evidence.status, evidence.job.name
    words = status.message or status_message(status.cause, status.waiting)
    summary = (words or f"It is {status.phase}").removesuffix(".") + "."
    shown: tuple[Fact, ...] = ()
    steps: tuple[Step, ...] = ()
    if status.phase in (Phase.ABORTED, Phase.ABORTING):
        is_suspended = evidence.job.stored.suspended
        how = "Resume it" if is_suspended else "Once the cause is mended, resume it"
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
