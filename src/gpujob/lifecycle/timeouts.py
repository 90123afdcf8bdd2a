"""Finds the incidents that are a lasting state, such as a crash loop, and not a pod's end.

Each is checked at every decision.
"""

from collections.abc import Callable
from datetime import timedelta

from msgspec.structs import replace

from gpujob.api.pods.record import Pod, PodReason
from gpujob.api.quorum import Quorum
from gpujob.api.reasons.messages import describe_hang, describe_incident, upper_first
from gpujob.api.reasons.stacks import find_hang
from gpujob.api.types.policies import Action, Event, Policy
from gpujob.api.types.status import Failure, Phase
from gpujob.lifecycle.incidents import Incident
from gpujob.lifecycle.policies import does_nothing, find_policy, is_due, perform
from gpujob.lifecycle.starting import check_start
from gpujob.lifecycle.status_draft import StatusDraft
from gpujob.lifecycle.task_state import TaskState
from gpujob.lifecycle.timers import WHOLE_TASK
from gpujob.lifecycle.tracebacks import read_crash_report

_CRASH_LOOP_RESTARTS = 6
"""The fewest restarts of a container that make a crash loop, in a job with no policy for that.

The kubelet's pauses before so many add up to about ten minutes.
"""


def task_completed(draft: StatusDraft, task_state: TaskState) -> None:
    """Apply the TaskCompleted policy, once, when all of a task's pods have succeeded."""
    if not task_state.is_complete or task_state.completion_handled:
        return
    if policy := _policy(draft, task_state, Event.TASK_COMPLETED):
        last = task_state.replicas - 1
        incident = Incident(Event.TASK_COMPLETED, task_state, last, PodReason(""), draft.now)
        if is_due(draft, policy, incident, WHOLE_TASK):
            task_state.completion_handled = True
            perform(draft, policy.action, incident)


def task_failed(draft: StatusDraft, task_state: TaskState) -> None:
    """Raise TaskFailed if a task's containers keep restarting.

    A container that the kubelet restarts never fails its pod, so its restarts are counted.
    """
    pods = [pod for pod in task_state.open_pods() if pod.restarts and not pod.has_ended]
    if not pods:
        return
    policy = find_policy(draft.job, task_state.spec, Event.TASK_FAILED)
    limit = max(1, task_state.spec.max_retry)
    if policy is None:
        # Count only pods that are down. One that runs now may have got through, as a launcher does
        # once its workers are up.
        limit = max(limit, _CRASH_LOOP_RESTARTS)
        pods = [pod for pod in pods if pod.restarts >= limit and _is_down(task_state, pod)]
    if sum(pod.restarts for pod in pods) < limit or (
        policy and does_nothing(policy, task_state.spec)
    ):
        return
    worst = max(pods, key=lambda pod: (pod.last_crash is not None, pod.restarts))
    last = worst.last_crash or worst.waiting or PodReason("")
    cause, crash = replace(last, reason="CrashLoop"), read_crash_report(last.message)
    incident = Incident(Event.TASK_FAILED, task_state, worst.index, cause, draft.now, crash=crash)
    if policy is None or is_due(draft, policy, incident, WHOLE_TASK):
        _act(draft, policy.action if policy else Action.RESTART_JOB, incident)


def _is_down(task_state: TaskState, pod: Pod) -> bool:
    """Whether the last crash was of one of the template's containers, not of an injected one."""
    inits = task_state.spec.template["spec"].get("initContainers", ())
    own = {*task_state.containers, *(container["name"] for container in inits)}
    return pod.last_crash is not None and pod.last_crash.container in own


def pods_pending(draft: StatusDraft, task_state: TaskState) -> None:
    """Apply the PodPending policy to each pod that has been pending past its timeout."""
    if not (policy := _policy(draft, task_state, Event.POD_PENDING)):
        return
    # The pod's own timestamp is the stored deadline, and no namesake can inherit it. It is
    # rounded down, hence the extra second.
    patience = policy.delay + timedelta(seconds=1)
    for pod in task_state.open_pods():
        overdue = pod.phase == "Pending" and draft.has_come(pod.created + patience)
        if overdue and task_state.is_open(pod.index):
            waiting = pod.unplaced or pod.waiting
            cause = PodReason("PendingTooLong", waiting.message if waiting else "")
            no_room = pod.unplaced is not None
            incident = Incident(
                Event.POD_PENDING,
                task_state,
                pod.index,
                cause,
                draft.now,
                no_room,
                timeout=policy.timeout or "",
            )
            _act(draft, policy.action, incident)


def replacements_late(draft: StatusDraft, task_state: TaskState) -> None:
    """Apply a delayed PodEvicted policy if the pod's replacement has not started in time."""
    if not (policy := _policy(draft, task_state, Event.POD_EVICTED)):
        return
    attempt = draft.status.attempt
    for task, index in draft.timers.stored_for(Event.POD_EVICTED):
        pod = task_state.pods.get(index) if task_state.is_open(index) else None
        recovered = pod.phase != "Pending" if pod else index in task_state.created
        cancelled = not draft.timers.is_stored(Event.POD_EVICTED, task, index)
        if task != task_state.name or index >= task_state.replicas or recovered or cancelled:
            continue
        incident = Incident(
            Event.POD_EVICTED,
            task_state,
            index,
            PodReason("NotReplaced"),
            draft.now,
            by_cluster=True,
        )
        if is_due(draft, policy, incident, index):
            perform(draft, policy.action, incident, paid=True)
        if not draft.is_in(attempt):
            return


def partly_placed(draft: StatusDraft, task_state: TaskState) -> None:
    """Raise Volcano's event Unknown if some pods run and the rest cannot be placed."""
    if not (policy := _policy(draft, task_state, Event.UNKNOWN)):
        return
    stuck = next((pod for pod in task_state.open_pods() if pod.unplaced), None)
    if not stuck or not stuck.unplaced:
        return
    task_states = draft.task_states.values()
    placed = [pod for r in task_states for pod in r.open_pods() if not pod.unplaced]
    short = len(placed) + sum(len(r.succeeded) for r in task_states) < Quorum.of(draft.job).size
    if not short or all(pod.phase != "Running" for pod in placed):
        return
    delay = max(policy.delay, draft.timings.partly_placed)
    if draft.timers.expired(Event.UNKNOWN, task_state.name, WHOLE_TASK, delay):
        cause = PodReason("Unschedulable", stuck.unplaced.message)
        _act(
            draft,
            policy.action,
            Incident(Event.UNKNOWN, task_state, stuck.index, cause, draft.now, by_cluster=True),
        )


def stalled(draft: StatusDraft) -> None:
    """Raise Stalled. No pod is to blame for silence, so the first with a policy gets it."""
    if not draft.observed.stalled or draft.phase is not Phase.RUNNING:
        return
    job = draft.job
    running = [
        (task_state, pod, find_policy(job, task_state.spec, Event.STALLED))
        for task_state in draft.task_states.values()
        if (pod := next((p for p in task_state.open_pods() if p.phase == "Running"), None))
    ]
    if not running:
        return
    task_state, pod, policy = min(running, key=lambda entry: entry[2] is None)
    incident = Incident(
        Event.STALLED,
        task_state,
        pod.index,
        PodReason("Stalled"),
        draft.now,
        timeout=job.spec.stall_timeout or "",
    )
    if policy and (
        does_nothing(policy, task_state.spec) or not is_due(draft, policy, incident, WHOLE_TASK)
    ):
        return
    draft.record(_stall_failure(draft, incident))
    perform(draft, policy.action if policy else Action.RESTART_JOB, incident)


def _stall_failure(draft: StatusDraft, incident: Incident) -> Failure:
    hang = find_hang(groups := draft.observed.stacks)
    message = upper_first(describe_incident(incident.as_cause(draft)))
    message += f". {describe_hang(hang)}" if hang else ""
    failure = Failure(draft.status.attempt, "Stalled", draft.second, message=message, hang=hang)
    if not (hang and hang.ranks):
        return failure
    name = groups[0].pods[0]
    node = next((pod.node for pod in draft.pods if pod.name == name), "")
    return replace(failure, pod=name, node=node, rank=groups[0].ranks[0])


CHECKS: tuple[Callable[[StatusDraft, TaskState], None], ...] = (
    task_completed,
    task_failed,
    replacements_late,
    pods_pending,
    partly_placed,
    check_start,
)


def _policy(draft: StatusDraft, task_state: TaskState, event: Event) -> Policy | None:
    policy = find_policy(draft.job, task_state.spec, event)
    return None if policy is None or does_nothing(policy, task_state.spec) else policy


def _act(draft: StatusDraft, action: Action, incident: Incident) -> None:
    draft.record(incident.as_failure(draft))
    perform(draft, action, incident)
