"""The first cause of a job's failure: which it is, and how it reads."""

from gpujob.api.facts.outputs import claim_of
from gpujob.api.printable import printable
from gpujob.api.reasons.cause import CauseReason
from gpujob.api.reasons.diagnoses import GPU_FAULT, GPU_OUT_OF_MEMORY, is_out_of_space, lacks_rank
from gpujob.api.reasons.stored_cause import RECORDED_AS_FAILURES, cause_of
from gpujob.api.types.resource import GpuJob
from gpujob.api.types.status import Failure, Phase
from gpujob.api.types.uploads import OUTPUTS_FAILED

ADD_THE_PLUGIN = "To have that variable set, add --plugin pytorch, or plugins: {pytorch: []}."
_MOST_TIES = 4
# A failure that the job lived with for a time, and that ended it after all.
_BY_EARLIER_FAILURES = (CauseReason.TOO_FEW_SUCCEEDED, CauseReason.DEPENDENCY_FAILED)


def fatal_failure(job: GpuJob) -> Failure | None:
    """The first cause of the incident that ended the job."""
    status = job.status
    if not status or status.phase is Phase.SUCCEEDED or not (cause := cause_of(status)):
        return None
    if cause.reason not in (*RECORDED_AS_FAILURES, *_BY_EARLIER_FAILURES):
        return None  # The recorded failures are ones that the job had survived.
    blamed = (f for f in reversed(status.failures) if cause.pod in ("", f.pod))
    return next((failure for failure in blamed if failure.attempt == status.attempt), None)


def format_diagnosis(failure: Failure) -> str:
    """A sentence with no full stop, or nothing if no known fault was found."""
    if failure.diagnosis == GPU_OUT_OF_MEMORY:
        asked = f" when asked for {failure.memory_asked} more" if failure.memory_asked else ""
        return f"The GPU ran out of memory{asked}"
    if failure.diagnosis == GPU_FAULT:
        return "The node's GPU or its driver is faulty"
    return failure.diagnosis  # From a later controller.


def lacks_space(failure: Failure) -> bool:
    return is_out_of_space(f"{failure.exception}\n{failure.message}")


def claim_trouble(job: GpuJob, failure: Failure) -> str:
    """What the failure shows of the claim that keeps the job's outputs, if anything."""
    claim = claim_of(job)
    if claim and failure.reason == OUTPUTS_FAILED:
        return f"The claim {claim} is {'full' if lacks_space(failure) else 'not writable'}"
    if claim and lacks_space(failure):  # Its words do not say which disk.
        return f"The claim {claim}, which keeps the outputs, is full if it was writing there"
    return ""


def format_failure(failure: Failure, *, last_lines: int = 10) -> str:
    """A first cause as a few lines of printable text, with no line break at the end."""
    return "First cause: " + "\n  ".join(failure_lines(failure, last_lines=last_lines))


def failure_lines(failure: Failure, *, last_lines: int = 0) -> list[str]:
    """A first cause in printable lines. The first says who failed and how, and details follow."""
    culprit = f"pod {failure.pod}" if failure.pod else "the job"
    if failure.rank is not None:
        culprit = f"rank {failure.rank} in {culprit}"
    if failure.node:
        culprit += f" on node {failure.node}"
    is_by_signal = failure.signal and failure.reason == "Error"
    how = f"killed by {failure.signal}" if is_by_signal else failure.reason
    if failure.exit_code is not None:
        how = f"exit code {failure.exit_code} ({how})"
    lines = [f"{culprit}, {how}, in attempt {failure.attempt}"]
    if diagnosis := format_diagnosis(failure):
        lines.append(diagnosis)
    if failure.exception:
        lines.append(failure.exception)
    if ties := failure.tied_with:
        named = ", ".join(ties[:_MOST_TIES]) + (" and others" if len(ties) > _MOST_TIES else "")
        lines.append(f"Tied with {named}, which failed in the same second")
    if last_lines and (words := printable(failure.message).strip("\n")):
        lines += [f"| {line}".rstrip() for line in words.split("\n")[-last_lines:]]
    if lacks_rank(failure.exception):
        lines.append(ADD_THE_PLUGIN)
    return printable("\n".join(lines)).split("\n")
