"""Why a job is as it is."""

from datetime import datetime

from gpujob.api.status import Failure, Phase
from gpujob.kube import Client
from gpujob.sdk.insight import reads
from gpujob.sdk.insight.findings import Finding, Result, Topic
from gpujob.sdk.insight.reports.timeline import phase_began
from gpujob.sdk.insight.why import blockers, failures
from gpujob.sdk.insight.why.collect import gather
from gpujob.sdk.insight.why.no_controller import neglect
from gpujob.sdk.insight.why.placement import placement
from gpujob.sdk.insight.why.queues import queues
from gpujob.sdk.insight.why.snapshot import Situation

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

    @property
    def first_cause(self) -> Failure | None:
        return next((finding.failure for finding in self.findings if finding.failure), None)


async def explain(client: Client, name: str, *, namespace: str | None = None) -> Explanation:
    """Why the job waits, failed or is silent, from as much as the user may read."""
    stored = await reads.once_answered(client, await reads.job(client, namespace, name))
    return reason_about(await gather(client, stored))


def reason_about(situation: Situation) -> Explanation:
    stored = situation.job.stored
    return Explanation(
        stored.namespace,
        stored.name,
        stored.status.phase if stored.status else None,
        phase_began(stored),
        situation.now,
        tuple(_findings(situation)),
    )


def _findings(situation: Situation) -> list[Finding]:
    if situation.job.stored.metadata.deletion_timestamp:
        return [Finding(Topic.PHASE, "It is being deleted, and goes when its pods have.")]
    if neglected := list(neglect(situation)):
        return neglected  # The status is out of date, so nothing else can be trusted.
    phase = situation.status.phase
    cause = list(failures.first_cause(situation))
    standing = failures.standing(situation)
    if phase not in (Phase.PENDING, Phase.RUNNING):
        # That one failure ends a job which has no retries goes without saying.
        obvious = cause and phase is Phase.FAILED and "allows no" not in situation.status.message
        return cause if obvious else [*cause, standing]
    waits = _waits(situation)
    if not waits and (situation.status.message or phase is Phase.PENDING):
        waits = [standing]
    return [*waits, *failures.liveness(situation), *cause] or [standing]


def _waits(situation: Situation) -> list[Finding]:
    before = [*queues(situation), *blockers.refusals(situation), *blockers.claims(situation)]
    status = situation.status
    no_pods = not any(situation.created.values()) and not situation.pods and not status.given_back
    if no_pods and not before and status.message and not situation.scheduler_says:
        before = [failures.standing(situation)]  # Free GPUs would not help it yet.
    placing = list(placement(situation))
    if before:
        # Of what would come next, only that which no wait can mend is worth saying now.
        placing = [finding for finding in placing if finding.topic in _LASTING]
    found = [*before, *placing, *blockers.containers(situation), *blockers.dependencies(situation)]
    return sorted(found, key=lambda finding: finding.topic in _ROUTINE)
