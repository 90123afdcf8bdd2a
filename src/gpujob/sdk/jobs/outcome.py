"""What a job's status means to someone who waits for it."""

from gpujob.api.facts.milestones import has_ended
from gpujob.api.facts.phases import NO_STATUS, current_phase
from gpujob.api.job import Job
from gpujob.api.reasons.first_cause import fatal_failure as fatal_failure
from gpujob.api.reasons.messages import message_after, status_message
from gpujob.api.types.resource import GpuJob, phase_name
from gpujob.api.types.status import SUSPENDED, Phase


def is_suspended(job: GpuJob) -> bool:
    return job.suspended and current_phase(job) is Phase.ABORTED


def parse_phase(text: str) -> str:
    """The name of a phase or `Suspended`, from text in any case. Raises `ValueError`."""
    known = [*Phase, SUSPENDED]
    if (name := text.capitalize()) not in known:
        raise ValueError(f"{text!r} is not one of {', '.join(known)}")
    return name


def listed_as(job: GpuJob) -> str:
    """The phase that `--phase` matches. A job that no controller has seen is Pending."""
    return phase_name((job.status or NO_STATUS).phase, job.suspended)


def is_in(job: GpuJob, phase: str) -> bool:
    """Whether the job is in that phase. A suspended one is both Suspended and Aborted."""
    return is_suspended(job) if phase == SUSPENDED else current_phase(job) == phase


def is_finished(job: GpuJob) -> bool:
    phase = current_phase(job)
    return bool(phase and phase.is_final)


def is_about_to_rerun(job: GpuJob) -> bool:
    """Whether the status is that of an earlier run, which an edit has left behind."""
    return bool(job.status and not current_phase(job) and job.status.revision != Job(job).revision)


def is_over(job: GpuJob) -> bool:
    """Whether it has finished or was aborted. A suspended job is not over."""
    return bool(current_phase(job)) and has_ended(job)


def state(job: GpuJob) -> str:
    """The phase, and the controller's reason for it."""
    if not job.status:
        return "not yet seen by a controller"
    return ": ".join(filter(None, [listed_as(job), reason(job)]))


def reason(job: GpuJob, *, with_wait: bool = True) -> str:
    """The status's message, less what the phase's name says already."""
    if not (status := job.status) or (listed_as(job) == SUSPENDED and job.spec.suspend):
        return ""
    waiting = status.waiting if with_wait else None
    whole = status.message if with_wait else status_message(status.cause, None)
    return message_after(listed_as(job), status.cause, waiting) or whole


def exit_code(job: GpuJob) -> int:
    """What a shell would report if the job, which is over, were one process."""
    if current_phase(job) is Phase.SUCCEEDED:
        return 0
    failure = fatal_failure(job)
    code = failure.exit_code if failure else None
    return code if code is not None and 0 < code < 256 else 1
