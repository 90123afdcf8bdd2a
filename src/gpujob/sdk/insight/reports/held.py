"""A job that has failed, and keeps its pods for new code."""

from datetime import datetime

from gpujob.api.facts.hold import restart_arguments
from gpujob.api.reasons.cause import Cause
from gpujob.api.reasons.first_cause import fatal_failure
from gpujob.api.types.resource import GpuJob
from gpujob.api.types.status import Failure, Phase
from gpujob.sdk.insight.findings import Result
from gpujob.sdk.insight.formatting import duration


class Held(Result, frozen=True):
    since: datetime
    until: datetime
    """When the job fails, unless it is restarted."""
    gpus: int
    cause: Cause | None
    """What it would fail with."""
    first_cause: Failure | None
    command: str
    """What makes it go on, from the folder of its code."""

    def advice(self, now: datetime) -> str:
        """The time left and the command, in one line."""
        return f"{duration(self.until - now)} left for: {self.command}"


def held_of(job: GpuJob) -> Held | None:
    """None unless the job is Held."""
    if not ((status := job.status) and status.phase is Phase.HELD and (hold := status.hold)):
        return None
    command = f"gpujob {restart_arguments(job)} -n {job.namespace}"
    return Held(hold.since, hold.until, hold.gpus, status.cause, fatal_failure(job), command)
