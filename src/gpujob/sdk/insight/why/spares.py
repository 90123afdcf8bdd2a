"""What a job's spares hold, why one is missing, and which ranks they have taken over."""

from collections.abc import Iterator

from gpujob.api.facts.spares import wanted_spares
from gpujob.api.types.spares import Spares
from gpujob.sdk.insight.findings import Finding, Topic, facts
from gpujob.sdk.insight.formatting import count
from gpujob.sdk.insight.why.evidence import Evidence


def spares(evidence: Evidence) -> Iterator[Finding]:
    job, status = evidence.job, evidence.status.spares or Spares()
    if status.fallback:
        yield Finding(Topic.SPARES, f"{status.message}.")
        return
    wanted = wanted_spares(job)
    if not (evidence.status.running_time and (wanted or job.moved_ranks)):
        return
    gpus = status.running * job.gpus_per_pod[job.spare_task]
    moved = (f"{task}-{index} is in pod {pod}" for (task, index), pod in job.moved_ranks.items())
    is_warm = "is warm" if 1 in (status.warm, wanted) else "are warm"
    yield Finding(
        Topic.SPARES,
        f"{status.warm} of {count(wanted, 'spare')} {is_warm}." if wanted else "It has no spares.",
        (
            *facts("Missing", status.message),
            *facts("Cost", f"{count(gpus, 'idle GPU')}, beside the ranks' {job.gpus}" * bool(gpus)),
            *facts("Moved", *moved),
        ),
    )
