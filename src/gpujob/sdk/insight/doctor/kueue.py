"""The check of Kueue, whose default settings can evict a healthy gang."""

from collections.abc import Collection, Sequence

from gpujob.api.job import Job
from gpujob.api.types.resource import GpuJob
from gpujob.gang import Kind
from gpujob.gang.admission.kueue import ADMISSION, names
from gpujob.gang.admission.kueue.groups import is_partly_finished
from gpujob.sdk.insight.doctor.checks import Check
from gpujob.sdk.insight.formatting import some
from gpujob.sdk.insight.why.queues import TURN_ON_THE_GATE


def check_kueue(served: Collection[Kind], jobs: Sequence[GpuJob]) -> list[Check]:
    """Name the feature gate that gangs need, where Kueue is installed. Users cannot read it."""
    if not any(kind in served for kind in names.WORKLOADS):
        return []
    summary = (
        f"Without its feature gate {names.SUCCEEDED_PODS_GATE}, Kueue evicts a gang some time "
        "after the first of its pods succeeds."
    )
    at_risk = [j.name for j in map(Job, jobs) if ADMISSION.applies(j) and is_partly_finished(j)]
    if not at_risk:
        return [Check("Kueue", "ok", f"It is installed. {summary}")]
    summary += f" Pods of {some(at_risk)} have."
    return [Check("Kueue", "warning", summary, TURN_ON_THE_GATE)]
