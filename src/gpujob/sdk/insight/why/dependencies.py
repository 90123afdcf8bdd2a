"""Tasks that `dependsOn` holds back."""

from collections.abc import Iterator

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
