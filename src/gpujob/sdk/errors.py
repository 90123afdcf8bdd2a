"""What can go wrong with a job. Trouble with the cluster itself is a `gpujob.kube.KubeError`."""

from gpujob.api.printable import printable
from gpujob.api.reasons.first_cause import format_failure
from gpujob.api.types.resource import GpuJob
from gpujob.sdk.jobs import outcome


class JobError(Exception):
    """The base of the SDK's own errors. Each prints as a message that is fit for a user."""


class JobNotFound(JobError):
    """There is no such job, or it was deleted meanwhile."""


class JobExists(JobError):
    """The name is taken."""

    name = ""
    namespace = ""


class ActionRefused(JobError):
    """The job is in no state for that action. Nothing was changed."""


class WaitTimeout(JobError, TimeoutError):
    """The time ran out. The job carries on."""


class JobFailed(JobError):
    """The job stopped without succeeding: it is Failed, Terminated or Aborted."""

    def __init__(self, job: GpuJob) -> None:
        super().__init__(job)
        self.job = job
        self.failure = outcome.fatal_failure(job)
        """The first cause of the incident that ended the job, if an incident did."""
        self.exit_code = outcome.exit_code(job)

    def __str__(self) -> str:
        summary = printable(f"{self.job.name} is {outcome.state(self.job)}")
        return f"{summary}\n{format_failure(self.failure)}" if self.failure else summary
