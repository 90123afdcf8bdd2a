"""Whether a running job still advances: its silence, its breakpoints, and a loss that is NaN."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from gpujob.api.facts.hooks import has_hook
from gpujob.api.pods.record import Pod
from gpujob.api.reasons.messages import describe_hang, upper_first
from gpujob.api.reasons.stacks import find_hang, fold, name_ranks
from gpujob.api.types.status import Phase
from gpujob.api.units import format_indexes
from gpujob.sdk.insight.findings import Fact, Finding, Step, Topic, facts
from gpujob.sdk.insight.formatting import count, some
from gpujob.sdk.insight.why.evidence import Evidence, LastLine
from gpujob.sdk.insight.why.failures import logs_of

_SUSPICIOUS_SILENCE = timedelta(minutes=5)
_ROTATED = "A log is also empty just after its node has rotated it."
_CANNOT_TELL = "Which rank holds the others up cannot be told from here."


def silent_since(evidence: Evidence) -> datetime | None:
    """When the job last showed life, if that is suspiciously long ago."""
    if evidence.job.spec.dev:  # Its work is in sessions, which the log does not show.
        return None
    timeout = evidence.job.spec.stall
    times = (line.time for line in evidence.last_lines if line.time)
    last = max(times, default=evidence.status.running_time)
    enough = min(timeout / 2 or _SUSPICIOUS_SILENCE, _SUSPICIOUS_SILENCE)
    return last if evidence.last_lines and last and evidence.now - last >= enough else None


def liveness(evidence: Evidence) -> Iterator[Finding]:
    """Say that a running job is logging or advancing, or else that it may be hung."""
    status, job = evidence.status, evidence.job
    if status.phase is not Phase.RUNNING or not status.running_time:
        return
    running = sum(task.running for task in status.tasks)
    summary = (
        f"{running:,} of {count(job.replicas, 'pod')} {'is' if running == 1 else 'are'} running."
    )
    heard = sorted(
        ((line.time, line) for line in evidence.last_lines if line.time), key=lambda pair: pair[0]
    )
    steps = {sum(rank.steps for pod in pods for rank in pod.stacks) for pods in evidence.stacks}
    if not evidence.last_lines:
        yield Finding(Topic.PHASE, summary)
    elif not (since := silent_since(evidence)):
        lagging = heard and heard[-1][0] - heard[0][0] >= _SUSPICIOUS_SILENCE
        yield Finding(
            Topic.PHASE, summary, _quoted_lines(evidence, heard if lagging else heard[-1:])
        )
    elif len(steps) > 1:
        quiet = f"No pod has logged for {evidence.since(since)}, but the ranks are making steps."
        yield Finding(Topic.PHASE, summary, facts("Note", quiet))
    else:
        yield _may_be_hung(evidence, since, heard)


def _may_be_hung(
    evidence: Evidence, since: datetime, heard: list[tuple[datetime, LastLine]]
) -> Finding:
    """Explain a silent job, and name the suspect rank if its stacks show one.

    Logs cannot name it: often only one rank logs, and that one waits for another.
    """
    job = evidence.job
    where, suspect = _where(evidence)
    steps = [Step("Read its log.", logs_of(evidence, suspect))] if suspect else []
    if has_hook(job):
        steps.append(Step("See where each rank is.", evidence.command(f"gpujob stacks {job.name}")))
    if timeout := job.spec.stall_timeout:
        steps.append(
            Step(f"After {timeout} with no line or advance, the controller raises Stalled.")
        )
    else:
        advice = "If it is hung, restart it. With stallTimeout set, that is noticed for you."
        steps.append(Step(advice, evidence.command(f"gpujob restart {job.name}")))
    has_empty_logs = len(heard) < len(evidence.last_lines)
    return Finding(
        Topic.SILENT,
        f"It may be hung: no pod has logged for {evidence.since(since)}.",
        (
            *facts("Ranks", where),
            *_quoted_lines(evidence, heard),
            *facts("Note", _ROTATED if has_empty_logs else ""),
        ),
        tuple(steps),
    )


def _where(evidence: Evidence) -> tuple[str, Pod | None]:
    """What both readings of the stacks agree on, and the pod of the rank that stands out."""
    readings = [fold(pods) for pods in evidence.stacks]
    hangs = [find_hang(groups) for groups in readings]
    if not (hangs and (hang := hangs[-1]) and all(h and h.ranks == hang.ranks for h in hangs)):
        return _CANNOT_TELL if evidence.job.replicas > 1 or readings else "", None
    name = readings[-1][0].pods[0] if hang.ranks else None
    return f"{describe_hang(hang)}.", next((p for p in evidence.running if p.name == name), None)


def _quoted_lines(evidence: Evidence, heard: list[tuple[datetime, LastLine]]) -> tuple[Fact, ...]:
    """Quote the pods that logged last and longest ago, and name those that never did."""

    def quote(label: str, time: datetime, line: LastLine) -> tuple[Fact, ...]:
        when = f"{'last active ' * line.is_report}{evidence.since(time)} ago"
        return facts(label, f"{line.pod.name}, {when}:", line.text)

    mute = [line.pod.name for line in evidence.last_lines if not line.time]
    asked, running = len(evidence.last_lines), len(evidence.running)
    return (
        *(quote("Latest", *heard[-1]) if heard else ()),
        *(quote("Quietest", *heard[0]) if len(heard) > 1 else ()),
        *facts("No output", some(mute, 2)),
        *facts("Note", f"{asked} of {running:,} pods' logs were read." if asked < running else ""),
    )


def at_breakpoints(evidence: Evidence) -> Iterator[Finding]:
    """Name the ranks that wait at a breakpoint. Others may be blocked by them, and are not hung."""
    if not (found := evidence.breakpoints):
        return
    ranks = {each.rank for each in found}
    who = upper_first(name_ranks(format_indexes(ranks)))
    first = next((each for each in found if not each.attached), found[0])
    attach = f"gpujob attach {evidence.job.name}"
    task = f" --task {first.task}" if len({each.task for each in found}) > 1 else ""
    steps = [Step("Debug it.", evidence.command(f"{attach} --rank {first.rank}{task}"))]
    deadlines = [each.until for each in found if each.until]
    if len(deadlines) > 1:
        steps.append(Step("Let all go on.", f"echo continue | {evidence.command(attach)} --all"))
    attached = format_indexes({each.rank for each in found if each.attached})
    yield Finding(
        Topic.BREAKPOINT,
        f"{who} {'waits' if len(ranks) == 1 else 'wait'} at a breakpoint.",
        (
            *facts("At", *dict.fromkeys(str(each.at) for each in found)),
            *facts("Attached", attached and name_ranks(attached)),
            *facts("Goes on", f"in {evidence.until(min(deadlines))}" if deadlines else ""),
        ),
        tuple(steps),
        breakpoints=tuple(found),
    )


def divergence(evidence: Evidence) -> Iterator[Finding]:
    """Say if the loss has turned into NaN, which stops no rank and so shows nowhere else."""
    if not (found := evidence.not_finite) or found.recovered:
        return
    name = evidence.job.name
    steps = [Step("See the curve before that.", evidence.command(f"gpujob progress {name}"))]
    if evidence.status.phase.is_active:
        advice = "It still holds its GPUs, and its later checkpoints may be useless. To stop it:"
        steps.append(Step(advice, evidence.command(f"gpujob suspend {name}")))
    yield Finding(Topic.NOT_FINITE, f"Its {found}.", steps=tuple(steps))
