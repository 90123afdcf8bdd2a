"""Finds the signs in a job that no controller is running.

A controller that is run by hand leaves no other sign.
"""

from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta

from gpujob.api.facts.phases import is_unanswered
from gpujob.api.pods.record import Pod
from gpujob.api.types.resource import GpuJob
from gpujob.sdk.insight.findings import Finding, Step, Topic, facts
from gpujob.sdk.insight.why.evidence import Evidence

_RESULT_PATIENCE = timedelta(seconds=30)


def no_controller(evidence: Evidence) -> Iterator[Finding]:
    job = evidence.job.stored
    if not job.status:
        summary, sign = "No controller has seen this job.", "it has no status"
    elif is_unanswered(job):
        summary = "No controller has seen the latest change to this job."
        sign = (
            f"its spec is at generation {job.metadata.generation}, "
            f"and its status at {job.status.observed_generation}"
        )
    elif late := next(_unnoticed(job, evidence.pods or (), evidence.now), None):
        summary = "No controller is following this job."
        sign = f"pod {late[0]} ended {evidence.since(late[1])} ago, which the status does not say"
    else:
        return
    step = Step(
        f"Check that one is running, and serves the namespace {job.namespace}.",
        evidence.command("gpujob doctor"),
    )
    yield Finding(Topic.NO_CONTROLLER, summary, facts("Because", sign), (step,))


def _unnoticed(job: GpuJob, pods: Iterable[Pod], now: datetime) -> Iterator[tuple[str, datetime]]:
    """The pods that ended a while ago and are not in the status yet, each with its end."""
    # A timer may be holding a result back on purpose.
    if not job.status or not job.status.phase.is_active or job.status.timers:
        return
    noted = {task.name: task.ended_indexes for task in job.status.tasks}
    for pod in pods:
        long_over = pod.has_ended and pod.ended and now - pod.ended > _RESULT_PATIENCE
        if long_over and pod.ended and not pod.deleted and pod.index not in noted.get(pod.task, ()):
            yield pod.name, pod.ended
