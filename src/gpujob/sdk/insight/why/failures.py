"""What to say of a job that is not waiting for anything: it failed, runs, or was stopped."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from gpujob.api.pod import Pod
from gpujob.api.status import SUSPENDED, Failure, Phase
from gpujob.api.units import parse_duration
from gpujob.sdk.insight.findings import Fact, Finding, Step, Topic, facts
from gpujob.sdk.insight.formatting import count, some
from gpujob.sdk.insight.why.snapshot import LastLine, Snapshot
from gpujob.sdk.outcome import fatal_failure

_SUSPICIOUS_SILENCE = timedelta(minutes=5)
_BY_THE_CLUSTER = {
    "Deleted": "was deleted",
    "Evicted": "was evicted",
    "Preempted": "was preempted",
    "NodeLost": "lost its node",
    "Rejected": "was rejected by its node",
}


def first_cause(snapshot: Snapshot) -> Iterator[Finding]:
    """Of the incident that stopped the job or, while it is active, of a recent one."""
    status = snapshot.status
    recent = (f for f in reversed(status.failures) if f.attempt >= status.attempt - 1)
    failure = next(recent, None) if status.phase.is_active else fatal_failure(snapshot.job.stored)
    if not failure or status.phase is Phase.COMPLETING:
        return
    summary = _what_happened(failure, among_others=snapshot.job.replicas > 1)
    if failure.attempt != status.attempt:
        summary = f"In attempt {failure.attempt}, {_lower_first(summary)}"
    yield Finding(
        Topic.FAILURE,
        summary,
        (
            *facts("Raised", failure.exception),
            *facts("Pod", " on ".join(filter(None, [failure.pod, failure.node]))),
            *facts("Exit code", _exit_code(failure)),
            *facts("When", f"{snapshot.since(failure.time)} ago, in attempt {failure.attempt}"),
            *facts(
                "Tied with", f"{some(failure.tied_with)} (same second)" if failure.tied_with else ""
            ),
            *facts("Pattern", _pattern(snapshot, failure)),
        ),
        tuple(_steps_after(snapshot, failure)),
        failure,
    )


def _what_happened(failure: Failure, *, among_others: bool) -> str:
    if failure.reason == "Stalled":
        return f"It hung: {_lower_first(failure.message)}."
    who = f"Pod {failure.pod}" if failure.rank is None else f"Rank {failure.rank}"
    if failure.reason in _BY_THE_CLUSTER:
        return f"{who} {_BY_THE_CLUSTER[failure.reason]}."
    how = "ran out of memory" if failure.reason == "OOMKilled" else "failed"
    if failure.tied_with:
        return f"{who} {how}, in a tie for first."
    return f"{who} {how} first." if how == "failed" and among_others else f"{who} {how}."


def _lower_first(text: str) -> str:
    return text[:1].lower() + text[1:]


def _exit_code(failure: Failure) -> str:
    if failure.exit_code is None:
        return ""
    meanings = {127: "not found", 134: "SIGABRT", 135: "SIGBUS", 137: "SIGKILL", 139: "SIGSEGV"}
    meaning = meanings.get(failure.exit_code) if failure.reason == "Error" else failure.reason
    return f"{failure.exit_code} ({meaning})" if meaning else str(failure.exit_code)


def _pattern(snapshot: Snapshot, failure: Failure) -> str:
    """A bug recurs with the same exception, and a bad GPU on the same node."""
    recent = snapshot.status.failures
    alike = [f for f in recent if (f.reason, f.exception) == (failure.reason, failure.exception)]
    if len(alike) < 2:
        return ""
    same_node = failure.node and all(other.node == failure.node for other in alike)
    where = f", all on {failure.node}" if same_node else ""
    return f"{len(alike)} of the last {len(recent)} incidents were like this{where}"


def _steps_after(snapshot: Snapshot, failure: Failure) -> Iterator[Step]:
    if failure.reason == "Stalled":
        yield Step(
            "To see where each rank waits, run it again with Python's "
            "faulthandler.dump_traceback_later. If it was only quiet, raise stallTimeout."
        )
    elif failure.reason in _BY_THE_CLUSTER:
        yield Step("The cluster did this, so it spent no retry.")
    elif failure.reason == "OOMKilled":
        yield Step("Raise the container's memory limit, or use fewer data loader workers.")
    elif "CUDA out of memory" in failure.exception:
        yield Step("The GPU's memory ran out. Use a smaller batch, or shard over more GPUs.")
    kept = (p for p in snapshot.pods or () if p.name == failure.pod and p.failure)
    if (pod := next(kept, None)) and pod.attempt == failure.attempt:
        yield Step("Read its whole log.", _logs_of(snapshot, pod))


def _logs_of(snapshot: Snapshot, pod: Pod) -> str:
    job = snapshot.job
    if len(job.tasks) > 1:  # A plugin may number the ranks across tasks.
        return snapshot.command(f"kubectl logs {pod.name}")
    rank = f" --rank {pod.index}" if job.replicas > 1 else ""
    return snapshot.command(f"gpujob logs {job.name}{rank}")


def liveness(snapshot: Snapshot) -> Iterator[Finding]:
    status, job = snapshot.status, snapshot.job
    if status.phase is not Phase.RUNNING or not status.running_time:
        return
    timeout = parse_duration(job.spec.stall_timeout or "0")
    running = sum(task.running for task in status.tasks)
    summary = (
        f"{running:,} of {count(job.replicas, 'pod')} {'is' if running == 1 else 'are'} running."
    )
    if not snapshot.last_lines:
        yield Finding(Topic.PHASE, summary)
        return
    heard = sorted(
        ((line.time, line) for line in snapshot.last_lines if line.time), key=lambda pair: pair[0]
    )
    last = heard[-1][0] if heard else status.running_time
    if snapshot.now - last < min(timeout / 2 or _SUSPICIOUS_SILENCE, _SUSPICIOUS_SILENCE):
        lagging = heard and last - heard[0][0] >= _SUSPICIOUS_SILENCE
        yield Finding(Topic.PHASE, summary, _voices(snapshot, heard if lagging else heard[-1:]))
        return
    # In a collective, the rank that the others wait for is the one that stopped talking first.
    suspect = (heard[0][1] if heard else snapshot.last_lines[0]).pod
    look = _logs_of(snapshot, suspect)
    remedy = Step(
        "If it is hung, restart it. With stallTimeout set, that is noticed for you.",
        snapshot.command(f"gpujob restart {job.name}"),
    )
    if timeout:
        remedy = Step(f"After {job.spec.stall_timeout} of silence, the controller raises Stalled.")
    yield Finding(
        Topic.SILENT,
        f"It may be hung: no pod has logged for {snapshot.since(last)}.",
        _voices(snapshot, heard),
        (Step("Start with the pod that went quiet first.", look), remedy),
    )


def _voices(snapshot: Snapshot, heard: list[tuple[datetime, LastLine]]) -> tuple[Fact, ...]:
    def quote(label: str, time: datetime, line: LastLine) -> tuple[Fact, ...]:
        return facts(label, f"{line.pod.name}, {snapshot.since(time)} ago:", line.text)

    mute = [line.pod.name for line in snapshot.last_lines if not line.time]
    asked, running = len(snapshot.last_lines), len(snapshot.running)
    return (
        *(quote("Latest", *heard[-1]) if heard else ()),
        *(quote("Quietest", *heard[0]) if len(heard) > 1 else ()),
        *facts("No output", some(mute, 2)),
        *facts("Note", f"{asked} of {running:,} pods' logs were read." if asked < running else ""),
    )


def standing(snapshot: Snapshot) -> Finding:
    """The controller's own sentence, with what can be done in that phase."""
    status, name = snapshot.status, snapshot.job.name
    summary = (status.message or f"It is {status.phase}").removesuffix(".") + "."
    shown: tuple[Fact, ...] = ()
    steps: tuple[Step, ...] = ()
    if status.phase in (Phase.ABORTED, Phase.ABORTING):
        how = "Resume it" if status.reason == SUSPENDED else "Once the cause is mended, resume it"
        steps = (Step(f"{how}.", snapshot.command(f"gpujob resume {name}")),)
    elif status.backoff and status.backoff.until and status.backoff.until > snapshot.now:
        shown = facts("Next try", f"in {snapshot.until(status.backoff.until)}")
    elif status.phase.is_active and not snapshot.job.replicas:
        steps = (Step("Give it pods.", snapshot.command(f"gpujob scale {name} --replicas 1")),)
    return Finding(Topic.PHASE, summary, shown, steps)
