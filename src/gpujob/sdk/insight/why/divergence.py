"""Whether a job's loss has turned into NaN, which stops no rank and so shows nowhere else."""

from collections.abc import Iterator

from gpujob.sdk.insight.findings import Finding, Step, Topic
from gpujob.sdk.insight.why.evidence import Evidence


def divergence(evidence: Evidence) -> Iterator[Finding]:
    if not (found := evidence.not_finite) or found.recovered:
        return
    name = evidence.job.name
    steps = [Step("See the curve before that.", evidence.command(f"gpujob progress {name}"))]
    if evidence.status.phase.is_active:
        advice = "It still holds its GPUs, and its later checkpoints may be useless. To stop it:"
        steps.append(Step(advice, evidence.command(f"gpujob suspend {name}")))
    yield Finding(Topic.NOT_FINITE, f"Its {found}.", steps=tuple(steps))
