"""How long a held job keeps its pods, and how to go on."""

from collections.abc import Iterator

from gpujob.api.facts.hold import restart_arguments
from gpujob.api.types.status import Phase
from gpujob.sdk.insight.findings import Finding, Step, Topic, facts
from gpujob.sdk.insight.formatting import count
from gpujob.sdk.insight.why.evidence import Evidence


def hold(evidence: Evidence) -> Iterator[Finding]:
    job, held = evidence.job, evidence.status.hold
    if not (held and evidence.status.phase is Phase.HELD):
        return
    kept = f"its pods and {count(held.gpus, 'GPU')}" if held.gpus else "its pods"
    restart = evidence.command(f"gpujob {restart_arguments(job.stored)}")
    setup = " For a new package, add --rerun-setup." if job.spec.setup else ""
    yield Finding(
        Topic.HELD,
        f"It has no retry left, and keeps {kept} for a restart.",
        facts("Time left", f"{evidence.until(held.until)}, and then it fails"),
        (
            Step(f"Mend the cause, and go on in the same pods.{setup}", restart),
            Step(
                "Or free the GPUs now, and keep the job to mend later.",
                evidence.command(f"gpujob suspend {job.name}"),
            ),
        ),
    )
