"""What a valid job asks for and will not get."""

from collections.abc import Iterator, Sequence

from gpujob.api.facts.idleness import Unwatched, idle_seconds, why_unwatched
from gpujob.api.facts.privacy import has_private_logs
from gpujob.api.facts.spares import why_ranks_cannot_move
from gpujob.api.facts.supervision import asks_for_in_place, ruled_out
from gpujob.api.job import Job
from gpujob.api.model import Mistake
from gpujob.api.names import LOG_EXCERPTS_ANNOTATION
from gpujob.api.reasons.messages import describe_fallback, lower_first
from gpujob.api.reasons.spares import describe_spare_fallback
from gpujob.api.types.policies import Action, Event, Policy
from gpujob.api.types.spec import TaskSpec
from gpujob.api.validation.common_mistakes import valid_slips
from gpujob.api.validation.document import Path

_ONE_NODE = {"ReadWriteOnce", "ReadWriteOncePod"}
_RESTARTED_IN_PLACE = (
    "the kubelet restarts these containers, so their pods do not fail; "
    "use restartPolicy Never, or the event TaskFailed"
)
_UNWATCHED = {
    Unwatched.NO_COMMAND: "it needs a command, since gpujob cannot watch the image's own",
    Unwatched.SEVERAL_CONTAINERS: "gpujob cannot see whether a pod's other containers compute",
    Unwatched.SHARED_PROCESSES: "with hostPID or shareProcessNamespace, sessions cannot be told",
}


def spec_warnings(job: Job) -> Iterator[Mistake]:
    yield from valid_slips(job.spec)
    yield from _idle_policies(job, job.spec.policies, list(job.tasks.values()), ("spec",))
    for position, task in enumerate(job.spec.tasks):
        yield from _idle_policies(job, task.policies, [task], ("spec", "tasks", position))
    yield from _idle_stop(job)
    yield from _overruled_message_policies(job)
    if idle_seconds(job.spec) and (unwatched := why_unwatched(job)):
        yield Mistake(("spec", "idleTimeout"), f"has no effect: {_UNWATCHED[unwatched]}")
    if (recovery := job.spec.recovery) and not asks_for_in_place(job):
        for field, value in {
            "preload": recovery.preload,
            "peerTimeout": recovery.peer_timeout,
            "spares": recovery.spares,
            "minReplicas": recovery.min_replicas,
            "holdOnFailure": recovery.hold,
        }.items():
            if value:
                yield Mistake(("spec", "recovery", field), "has no effect without mode InPlace")
    if asks_for_in_place(job) and (reason := ruled_out(job)):
        why = lower_first(describe_fallback(reason))
        yield Mistake(("spec", "recovery", "mode"), f"has no effect: {why}")
    if asks_for_in_place(job) and job.asks_to_move_ranks:
        yield from _idle_spares(job)
    for position, volume in enumerate(job.spec.volumes):
        modes = set((volume.volume_claim or {}).get("accessModes", ()))
        if job.replicas > 1 and modes and modes <= _ONE_NODE:
            yield Mistake(
                ("spec", "volumes", position, "volumeClaim", "accessModes"),
                "only one node can mount this claim, so pods on other nodes will never start; "
                "use ReadWriteMany",
            )


def _idle_policies(
    job: Job, policies: Sequence[Policy], tasks: Sequence[TaskSpec], owner: Path
) -> Iterator[Mistake]:
    """Warn of policies that can never fire, or whose action would do nothing."""
    for position, policy in enumerate(policies):
        if policy.action is Action.IGNORE:
            continue
        path = (*owner, "policies", position)
        if why := _why_no_effect(policy, policies[:position], tasks):
            yield Mistake(path, f"has no effect: {why}")
            continue
        whys = [_why_never(job, policy, e, tasks, owner) for e in sorted(policy.all_events)]
        if whys and all(whys):
            yield Mistake(path, f"never fires: {whys[0]}")


def _why_no_effect(policy: Policy, earlier: Sequence[Policy], tasks: Sequence[TaskSpec]) -> str:
    if policy.action is Action.RESUME_JOB:
        return "a job that raises events is not aborted, so there is nothing to resume"
    if policy.action is Action.RESTART_PARTITION and not any(t.partition_policy for t in tasks):
        return "RestartPartition needs a task with a partitionPolicy"
    if policy.exit_code is None:
        return ""
    if not 0 < policy.exit_code < 256:
        return "an exit code is between 1 and 255; a signal's is 128 plus its number"
    if any(other.all_events & {Event.POD_FAILED, Event.ANY} for other in earlier):
        return "an earlier policy takes every failure, and the first match wins; put this one first"
    return "" if any(map(_can_fail, tasks)) else _RESTARTED_IN_PLACE


def _why_never(
    job: Job, policy: Policy, event: Event, tasks: Sequence[TaskSpec], owner: Path
) -> str:
    """Why this event is never raised for these tasks. Empty if it can be."""
    match event:
        case Event.JOB_UPDATED:
            return "JobUpdated is accepted for Volcano's sake, and never raised"
        case Event.POD_PENDING if not policy.delay:
            return "PodPending needs a timeout"
        case Event.UNKNOWN if owner != ("spec",):
            return "only the job's own policies see Unknown"
        case Event.STALLED if not job.spec.stall_timeout:
            return "Stalled needs spec.stallTimeout"
        case Event.POD_FAILED if not any(map(_can_fail, tasks)):
            return _RESTARTED_IN_PLACE
        case Event.TASK_FAILED if all(_restart_policies(task) == {"Never"} for task in tasks):
            return "TaskFailed counts restarts under restartPolicy OnFailure; use PodFailed"
    return ""


def _can_fail(task: TaskSpec) -> bool:
    return "Never" in _restart_policies(task)


def _restart_policies(task: TaskSpec) -> set[str]:
    pod = task.template["spec"]
    return {
        "OnFailure"
        if container.get("restartPolicyRules")
        else container.get("restartPolicy") or pod.get("restartPolicy") or "Never"
        for container in pod["containers"]
    }


def _overruled_message_policies(job: Job) -> Iterator[Mistake]:
    for position, task in enumerate(job.spec.tasks if has_private_logs(job.stored) else ()):
        for kind in ("initContainers", "containers"):
            for number, container in enumerate(task.template["spec"].get(kind, ())):
                if container.get("terminationMessagePolicy") == "FallbackToLogsOnError":
                    path = ("spec", "tasks", position, "template", "spec", kind, number)
                    problem = f"has no effect: {LOG_EXCERPTS_ANNOTATION} keeps every log private"
                    yield Mistake((*path, "terminationMessagePolicy"), problem)


def _idle_spares(job: Job) -> Iterator[Mistake]:
    path = ("spec", "recovery", "spares" if job.spares else "minReplicas")
    if fallback := why_ranks_cannot_move(job):
        yield Mistake(path, f"has no effect: {lower_first(describe_spare_fallback(*fallback))}")
        return
    model = job.tasks[job.spare_task]
    for task in job.tasks.values():
        if task.replicas and task.template != model.template:
            why = f"its template differs from that of {model.name}"
            yield Mistake(path, f"a lost pod of task {task.name} is made anew, because {why}")


def _idle_stop(job: Job) -> Iterator[Mistake]:
    """Warn where `spec.stop` has no effect, or overrides a template's grace period."""
    if not (stop := job.spec.stop):
        return
    for name, task in job.tasks.items():
        pod, where = task.template["spec"], "" if job.is_short_form else f" in task {name}"
        if not job.main_container(name).get("command"):
            problem = f"needs a command{where}: the image's own gets SIGTERM from the kubelet"
            yield Mistake(("spec", "stop", "signal"), problem)
        own = pod.get("terminationGracePeriodSeconds")
        if own is not None and stop.grace_seconds not in (None, own):
            problem = f"replaces terminationGracePeriodSeconds{where}"
            yield Mistake(("spec", "stop", "gracePeriod"), problem)
