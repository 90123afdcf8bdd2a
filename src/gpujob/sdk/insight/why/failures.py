"""The first cause of an incident, and the hold that may follow it."""

from collections.abc import Iterator

from msgspec.structs import replace

from gpujob.api.facts.hold import current_hold, restart_arguments
from gpujob.api.facts.privacy import is_log_private
from gpujob.api.facts.ranks import task_and_index
from gpujob.api.facts.setup import has_setup
from gpujob.api.job import Job
from gpujob.api.pods.record import Pod
from gpujob.api.reasons.diagnoses import (
    GPU_OUT_OF_MEMORY,
    diagnose,
    lacks_rank,
    may_need_entrypoint,
)
from gpujob.api.reasons.first_cause import (
    ADD_THE_PLUGIN,
    claim_trouble,
    format_diagnosis,
    lacks_space,
)
from gpujob.api.reasons.messages import DISRUPTIONS, lower_first
from gpujob.api.types.status import NODE_PRESSURE, Failure, Phase
from gpujob.api.types.uploads import OUTPUTS_FAILED, SETUP_FAILED, UNPACK_FAILED
from gpujob.sdk.define.build import LOCAL_IMAGE
from gpujob.sdk.insight.findings import Finding, Step, Topic, facts
from gpujob.sdk.insight.formatting import count, some
from gpujob.sdk.insight.why.evidence import Evidence
from gpujob.sdk.jobs.outcome import fatal_failure

_OWN_FAULTS = {
    "OOMKilled": "ran out of memory",
    "CrashLoop": "kept crashing",
    SETUP_FAILED: "failed in its setup, before the command began",
    UNPACK_FAILED: "could not unpack its code and enter it",
    OUTPUTS_FAILED: "could not write to the claim that keeps its outputs",
    NODE_PRESSURE: "kept being evicted by nodes that ran short",
}


def first_cause(evidence: Evidence) -> Iterator[Finding]:
    """Explain the incident that stopped the job or, while it is active, a recent one."""
    status = evidence.status
    recent = (f for f in reversed(status.failures) if f.attempt >= status.attempt - 1)
    failure = next(recent, None) if status.phase.is_active else fatal_failure(evidence.job.stored)
    if not failure or status.phase is Phase.COMPLETING:
        return
    if not failure.diagnosis:  # An earlier release stored only the exception.
        diagnosis, size = diagnose(failure.exception)
        failure = replace(failure, diagnosis=diagnosis, memory_asked=size)
    is_in_summary = failure.diagnosis in (GPU_OUT_OF_MEMORY, failure.reason)
    fault = "" if is_in_summary else format_diagnosis(failure)
    summary = _what_happened(failure, among_others=evidence.job.replicas > 1)
    if failure.attempt != status.attempt:
        summary = f"In attempt {failure.attempt}, {lower_first(summary)}"
    yield Finding(
        Topic.FAILURE,
        summary,
        (
            *facts("Raised", failure.exception),
            *facts("Fault", fault),
            *facts("Claim", claim_trouble(evidence.job.stored, failure)),
            *facts("Pod", " on ".join(filter(None, [failure.pod, failure.node]))),
            *facts("Held", "" if failure.index is None else f"{failure.task}-{failure.index}"),
            *facts("Exit code", _exit_code(failure)),
            *facts("When", f"{evidence.since(failure.time)} ago, in attempt {failure.attempt}"),
            *facts(
                "Tied with", f"{some(failure.tied_with)} (same second)" if failure.tied_with else ""
            ),
            *facts("Pattern", _pattern(evidence, failure)),
        ),
        (*_steps_for_the_claim(evidence, failure), *_steps_after(evidence, failure)),
        failure,
    )


def _what_happened(failure: Failure, *, among_others: bool) -> str:
    if failure.reason == "Stalled":
        return f"It hung: {lower_first(failure.message)}."
    who = f"Pod {failure.pod}" if failure.rank is None else f"Rank {failure.rank}"
    if failure.reason in DISRUPTIONS:
        return f"{who} {DISRUPTIONS[failure.reason]}."
    how = _OWN_FAULTS.get(failure.reason, "failed")
    if failure.signal and how == "failed" and not failure.exception:
        how = f"was killed by {failure.signal}"
    if failure.diagnosis == GPU_OUT_OF_MEMORY:
        asking = f", asking for {failure.memory_asked} more" if failure.memory_asked else ""
        how = f"ran out of GPU memory{asking}"
    if failure.tied_with:
        return f"{who} {how}, in a tie for first."
    return f"{who} {how} first." if how == "failed" and among_others else f"{who} {how}."


def _exit_code(failure: Failure) -> str:
    if failure.exit_code is None:
        return ""
    meanings = {127: "not found", 134: "SIGABRT", 135: "SIGBUS", 137: "SIGKILL", 139: "SIGSEGV"}
    known = failure.signal or meanings.get(failure.exit_code)  # Earlier releases stored no signal.
    meaning = known if failure.reason == "Error" else failure.reason
    return f"{failure.exit_code} ({meaning})" if meaning else str(failure.exit_code)


def _pattern(evidence: Evidence, failure: Failure) -> str:
    """Say if earlier incidents had the same exception, as a bug would, or the same node."""
    recent = evidence.status.failures
    alike = [f for f in recent if (f.reason, f.exception) == (failure.reason, failure.exception)]
    if len(alike) < 2:
        return ""
    same_node = failure.node and all(other.node == failure.node for other in alike)
    where = f", all on {failure.node}" if same_node else ""
    return f"{len(alike)} of the last {len(recent)} incidents were like this{where}"


def _steps_for_the_claim(evidence: Evidence, failure: Failure) -> Iterator[Step]:
    if claim_trouble(evidence.job.stored, failure) and lacks_space(failure):
        listing = evidence.command("gpujob outputs")
        yield Step("Enlarge the claim, or free space with gpujob delete --purge.", listing)
    elif failure.reason == OUTPUTS_FAILED:
        yield Step("Let the pods' user write there, as with securityContext.fsGroup.")


def _steps_after(evidence: Evidence, failure: Failure) -> Iterator[Step]:
    if failure.hang:
        yield Step("Each pod's log ends with its stacks. If it was only quiet, raise stallTimeout.")
    elif failure.reason == "Stalled":
        yield Step(
            "While it hangs, gpujob stacks shows where each rank waits. If it was only quiet, "
            "raise stallTimeout."
        )
    elif failure.reason in DISRUPTIONS:
        yield Step("The cluster did this, so it spent no retry.")
    elif failure.reason == "OOMKilled":
        yield Step("Raise the container's memory limit, or use fewer data loader workers.")
    elif failure.reason == UNPACK_FAILED:
        yield Step("Check that the image has cat, tar and gzip, and that workingDir exists.")
    elif failure.reason == NODE_PRESSURE:
        yield Step("Request as much memory and ephemeral storage as it uses.")
    elif lacks_rank(failure.exception):
        yield Step(ADD_THE_PLUGIN)
    elif failure.diagnosis == GPU_OUT_OF_MEMORY:
        yield Step("Use a smaller batch, or shard over more GPUs.")
    yield from _keep_entrypoint(evidence.job, failure)
    is_over = failure.attempt < evidence.status.attempt
    kept = (p for p in evidence.pods or () if p.name == failure.pod and p.failure)
    if (pod := next(kept, None)) and pod.attempt == failure.attempt:
        yield Step("Read its whole log.", logs_of(evidence, pod))
    elif is_over and failure.reason not in DISRUPTIONS and not _is_private(evidence.job, failure):
        command = f"gpujob logs {evidence.job.name} --attempt {failure.attempt}"
        yield Step("Read what was kept of that attempt's logs.", evidence.command(command))


def _is_private(job: Job, failure: Failure) -> bool:
    task, _ = task_and_index(job, failure) or (next(iter(job.tasks)), 0)
    return is_log_private(job, task)


def _keep_entrypoint(job: Job, failure: Failure) -> Iterator[Step]:
    has_image = job.spec.image != LOCAL_IMAGE
    is_replaced = any(job.main_container(task).get("command") for task in job.tasks)
    lacked = failure.exit_code == 127 or may_need_entrypoint(failure.exception or failure.message)
    if has_image and is_replaced and lacked and not job.spec.keep_entrypoint:
        yield Step(
            "The command replaces the image's entrypoint, which may activate an environment or "
            "CUDA's forward compatibility. If it works under docker run, add --keep-entrypoint."
        )


def logs_of(evidence: Evidence, pod: Pod) -> str:
    job = evidence.job
    if len(job.tasks) > 1:  # Its rank may be unknown, or be that of other tasks' pods too.
        return evidence.command(f"kubectl logs {pod.name}")
    rank = f" --rank {pod.index}" if job.replicas > 1 else ""
    return evidence.command(f"gpujob logs {job.name}{rank}")


def hold(evidence: Evidence) -> Iterator[Finding]:
    """Say how long a held job keeps its pods, and how to go on."""
    job, held = evidence.job, current_hold(evidence.status)
    if not held:
        return
    spares = evidence.status.spares.running if evidence.status.spares else 0
    gpus = held.gpus + spares * job.gpus_per_pod[job.spare_task]
    kept = f"its pods and {count(gpus, 'GPU')}" if gpus else "its pods"
    restart = evidence.command(f"gpujob {restart_arguments(job.stored)}")
    setup = " For a new package, add --rerun-setup." if has_setup(job) else ""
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
