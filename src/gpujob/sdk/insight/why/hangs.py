"""Whether a running job's pods still log."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from gpujob.api.facts.hooks import has_hook
from gpujob.api.types.status import Phase
from gpujob.api.units import parse_duration
from gpujob.sdk.insight.findings import Fact, Finding, Step, Topic, facts
from gpujob.sdk.insight.formatting import count, some
from gpujob.sdk.insight.why.failures import logs_of
from gpujob.sdk.insight.why.snapshot import LastLine, Snapshot

_SUSPICIOUS_SILENCE = timedelta(minutes=5)
_ROTATED = "A log is also empty just after its node has rotated it."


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
    has_empty_logs = len(heard) < len(snapshot.last_lines)
    look = logs_of(snapshot, suspect)
    remedy = Step(
        "If it is hung, restart it. With stallTimeout set, that is noticed for you.",
        snapshot.command(f"gpujob restart {job.name}"),
    )
    if timeout:
        remedy = Step(f"After {job.spec.stall_timeout} of silence, the controller raises Stalled.")
    stacks = Step("See where each rank is.", snapshot.command(f"gpujob stacks {job.name}"))
    quiet = Step("Start with the pod that went quiet first.", look)
    yield Finding(
        Topic.SILENT,
        f"It may be hung: no pod has logged for {snapshot.since(last)}.",
        (*_voices(snapshot, heard), *facts("Note", _ROTATED if has_empty_logs else "")),
        (quiet, stacks, remedy) if has_hook(job) else (quiet, remedy),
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
