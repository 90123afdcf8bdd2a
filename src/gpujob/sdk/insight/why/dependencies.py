"""Tasks that `dependsOn` holds back, and jobs that `after` or `concurrency` holds back."""

from collections.abc import Iterator

from gpujob.api.names import SWEEP_LABEL
from gpujob.api.reasons.messages import describe_waiting
from gpujob.api.reasons.waiting import WaitReason
from gpujob.sdk.insight.findings import Finding, Step, Topic, facts
from gpujob.sdk.insight.formatting import count
from gpujob.sdk.insight.why.evidence import Evidence


def dependencies(evidence: Evidence) -> Iterator[Finding]:
    job = evidence.job
    for task in job.tasks.values():
        if not (task.depends_on and task.replicas and (awaited := evidence.awaited(task))):
            continue
        to_be_ready = task.depends_on.condition == "Ready"
        goal, state = ("be ready", "ready") if to_be_ready else ("succeed", "succeeded")
        joint = " or " if task.depends_on.iteration == "any" else " and "
        progress = (
            f"{name}: {good:,} of {count(job.tasks[name].minimum, 'pod')} {state}"
            for name, good in awaited.items()
        )
        first = next(iter(awaited))
        logs = evidence.command(f"gpujob logs {job.name} --task {first}")
        yield Finding(
            Topic.DEPENDENCY,
            f"Task {task.name} waits for {joint.join(awaited)} to {goal}.",
            facts("So far", *progress),
            (Step(f"See how far {first} has got.", logs),),
        )


def predecessors(evidence: Evidence) -> Iterator[Finding]:
    if not (waiting := evidence.status.waiting):
        return
    edit = f"kubectl edit gj {evidence.job.name}"
    sweep = evidence.job.stored.metadata.labels.get(SWEEP_LABEL)
    steps: dict[str, tuple[str, str]] = {
        WaitReason.PREDECESSOR: ("See how far that one has got.", f"gpujob why {waiting.name}"),
        WaitReason.PREDECESSOR_SWEEP: (
            "See how far they have got.",
            f"gpujob list -l {SWEEP_LABEL}={waiting.name}",
        ),
        WaitReason.PREDECESSOR_MISSING: ("Submit it, or correct the name in spec.after.", edit),
        WaitReason.PREDECESSOR_CYCLE: ("Take one of them out of spec.after.", edit),
        WaitReason.CONCURRENCY: (
            "Wait: it starts when older jobs of the group have ended.",
            f"gpujob list -l {SWEEP_LABEL}={sweep}" if sweep else "gpujob list",
        ),
    }
    if waiting.reason in steps:
        advice, command = steps[waiting.reason]
        step = Step(advice, evidence.command(command))
        yield Finding(Topic.DEPENDENCY, f"{describe_waiting(waiting)}.", steps=(step,))
