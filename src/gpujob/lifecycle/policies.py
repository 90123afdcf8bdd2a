"""Which action an incident calls for, and what that action does."""

from gpujob.api.job import Job
from gpujob.api.policies import Action, Event, Policy
from gpujob.api.spec import TaskSpec
from gpujob.api.status import Phase
from gpujob.lifecycle import success
from gpujob.lifecycle.incidents import Incident, lifetime
from gpujob.lifecycle.phases import ON_ACTION
from gpujob.lifecycle.plan import JobEvent
from gpujob.lifecycle.status_draft import StatusDraft

_VERBS = {
    Action.ABORT_JOB: "Aborted",
    Action.TERMINATE_JOB: "Terminated",
    Action.COMPLETE_JOB: "Completed",
}


def find_policy(
    job: Job, task: TaskSpec, event: Event, exit_codes: tuple[int, ...] = ()
) -> Policy | None:
    """The first match: the task's policies come before the job's."""
    for policy in (*(() if event is Event.UNKNOWN else task.policies), *job.spec.policies):
        events = policy.all_events
        named = event in events or (Event.ANY in events and event is not Event.TASK_COMPLETED)
        if policy.exit_code in exit_codes or (
            named and (policy.delay or event is not Event.POD_PENDING)
        ):
            return policy
    return None


def does_nothing(policy: Policy, task: TaskSpec) -> bool:
    if policy.action is Action.RESTART_PARTITION:
        return task.partition_policy is None
    return policy.action in (Action.IGNORE, Action.RESUME_JOB)


def on_failure(draft: StatusDraft, incident: Incident) -> None:
    task_state, index = incident.task_state, incident.index
    policy = find_policy(draft.job, task_state.spec, incident.event, incident.cause.exit_codes)
    if policy is None:
        draft.record(incident.as_failure(draft))
        if success.survives_loss_of(draft, task_state):
            draft.close(task_state, index, task_state.failed)
        else:
            perform(draft, Action.RESTART_JOB, incident)
    elif does_nothing(policy, task_state.spec):
        if incident.pod and incident.pod.has_ended:  # Until then its other containers may work on.
            draft.record(incident.as_failure(draft))
            draft.close(task_state, index, task_state.failed)
    elif is_due(draft, policy, incident, index):
        draft.record(incident.as_failure(draft))
        perform(draft, policy.action, incident)


def on_disruption(draft: StatusDraft, incident: Incident) -> None:
    policy = find_policy(draft.job, incident.task_state.spec, incident.event)
    draft.record(incident.as_failure(draft))
    if incident.pod and incident.cause.reason in ("NodeLost", "Rejected"):
        draft.avoid(incident.pod.node)
    if policy is None:
        action = Action.RESTART_JOB if draft.job.is_gang else Action.RESTART_POD
    elif does_nothing(policy, incident.task_state.spec):
        action = Action.RESTART_POD
    else:
        # While the timer runs, a replacement gets its chance to start.
        due = is_due(draft, policy, incident, incident.index)
        action = policy.action if due else Action.RESTART_POD
    perform(draft, action, incident)


def is_due(draft: StatusDraft, policy: Policy, incident: Incident, timer_index: int) -> bool:
    due = draft.timers.expired(incident.event, incident.task_state.name, timer_index, policy.delay)
    if not due and not draft.delayed_action:
        draft.delayed_action = f"{policy.action} follows {policy.timeout} after {incident.what}"
    return due


def perform(draft: StatusDraft, action: Action, incident: Incident, *, paid: bool = False) -> None:
    """`paid` is for a delayed action whose incident was charged when it happened."""
    if not action.restarts:
        message = f"{_VERBS[action]} by policy, because {incident.what}"
        draft.stop(ON_ACTION[draft.phase][action], incident.event, message)
    elif paid or _charge(draft, incident):
        _restart(draft, action, incident)


def _charge(draft: StatusDraft, incident: Incident) -> bool:
    """Take one restart from the right budget, or fail the job if there is none left."""
    job, status = draft.job, draft.status
    what = incident.what[0].upper() + incident.what[1:]
    if incident.by_cluster:
        if (most := job.spec.max_disruptions) is not None and status.disruption_count >= most:
            message = f"{what}, and maxDisruptions ({most}) allows no further restart"
            draft.stop(Phase.FAILED, "TooManyDisruptions", message)
            return False
        draft.update(disruption_count=status.disruption_count + 1)
    elif status.retry_count >= job.max_retry:
        spent = f", and maxRetry ({job.max_retry}) allows no further restart"
        draft.stop(Phase.FAILED, incident.event, what + (spent if job.max_retry else ""))
        return False
    else:
        draft.update(retry_count=status.retry_count + 1)
    # An eviction says nothing about the next try. A node that turns pods away may do so for ever.
    if incident.event is not Event.POD_EVICTED or incident.cause.reason == "Rejected":
        draft.back_off(quick=lifetime(incident) < draft.timings.quick_failure)
    return True


def _restart(draft: StatusDraft, action: Action, incident: Incident) -> None:
    task_state, index = incident.task_state, incident.index
    scope = {
        Action.RESTART_JOB: "",
        Action.RESTART_TASK: f" task {task_state.name}",
        Action.RESTART_PARTITION: " one partition",
        Action.RESTART_POD: " one pod",
    }[action]
    message = f"Restarting{scope}, because {incident.what}"
    if not incident.by_cluster:
        message += f" (retry {draft.status.retry_count} of {draft.job.max_retry})"
    draft.events.append(JobEvent("Warning", "Restarting", message))
    if action is Action.RESTART_JOB:
        draft.start_attempt(incident.event, message)
        return
    size = task_state.replicas if action is Action.RESTART_TASK else 1
    if action is Action.RESTART_PARTITION and task_state.spec.partition_policy:
        size = task_state.spec.partition_policy.partition_size
    first = index - index % size
    draft.replace_pods(task_state, range(first, first + size))
    if action is not Action.RESTART_POD:  # That one may be the replacement which a timer waits for.
        draft.timers.cancel(task_state.name, range(first, first + size))
    draft.enter(Phase.RESTARTING, incident.event, message)
