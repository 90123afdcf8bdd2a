"""Which action an incident calls for, and what that action does."""

from gpujob.api.job import Job
from gpujob.api.policies import Action, Event, Policy
from gpujob.api.spec import TaskSpec
from gpujob.api.status import Phase
from gpujob.lifecycle import success
from gpujob.lifecycle.incidents import Incident, lifetime
from gpujob.lifecycle.phases import ON_ACTION
from gpujob.lifecycle.plan import Notice
from gpujob.lifecycle.status_draft import Ledger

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


def on_failure(ledger: Ledger, incident: Incident) -> None:
    roster, index = incident.roster, incident.index
    policy = find_policy(ledger.job, roster.spec, incident.event, incident.cause.exit_codes)
    if policy is None:
        ledger.record(incident.as_failure(ledger))
        if success.survives_loss_of(ledger, roster):
            ledger.close(roster, index, roster.failed)
        else:
            perform(ledger, Action.RESTART_JOB, incident)
    elif does_nothing(policy, roster.spec):
        if incident.pod and incident.pod.has_ended:  # Until then its other containers may work on.
            ledger.record(incident.as_failure(ledger))
            ledger.close(roster, index, roster.failed)
    elif is_due(ledger, policy, incident, index):
        ledger.record(incident.as_failure(ledger))
        perform(ledger, policy.action, incident)


def on_disruption(ledger: Ledger, incident: Incident) -> None:
    policy = find_policy(ledger.job, incident.roster.spec, incident.event)
    ledger.record(incident.as_failure(ledger))
    if incident.pod and incident.cause.reason in ("NodeLost", "Rejected"):
        ledger.avoid(incident.pod.node)
    if policy is None:
        action = Action.RESTART_JOB if ledger.job.is_gang else Action.RESTART_POD
    elif does_nothing(policy, incident.roster.spec):
        action = Action.RESTART_POD
    else:
        # While the timer runs, a replacement gets its chance to start.
        due = is_due(ledger, policy, incident, incident.index)
        action = policy.action if due else Action.RESTART_POD
    perform(ledger, action, incident)


def is_due(ledger: Ledger, policy: Policy, incident: Incident, timer_index: int) -> bool:
    due = ledger.timers.expired(incident.event, incident.roster.name, timer_index, policy.delay)
    if not due and not ledger.delayed_action:
        ledger.delayed_action = f"{policy.action} follows {policy.timeout} after {incident.what}"
    return due


def perform(ledger: Ledger, action: Action, incident: Incident, *, paid: bool = False) -> None:
    """`paid` is for a delayed action whose incident was charged when it happened."""
    if not action.restarts:
        message = f"{_VERBS[action]} by policy, because {incident.what}"
        ledger.stop(ON_ACTION[ledger.phase][action], incident.event, message)
    elif paid or _charge(ledger, incident):
        _restart(ledger, action, incident)


def _charge(ledger: Ledger, incident: Incident) -> bool:
    """Take one restart from the right budget, or fail the job if there is none left."""
    job, status = ledger.job, ledger.status
    what = incident.what[0].upper() + incident.what[1:]
    if incident.by_cluster:
        if (most := job.spec.max_disruptions) is not None and status.disruption_count >= most:
            message = f"{what}, and maxDisruptions ({most}) allows no further restart"
            ledger.stop(Phase.FAILED, "TooManyDisruptions", message)
            return False
        ledger.update(disruption_count=status.disruption_count + 1)
    elif status.retry_count >= job.max_retry:
        spent = f", and maxRetry ({job.max_retry}) allows no further restart"
        ledger.stop(Phase.FAILED, incident.event, what + (spent if job.max_retry else ""))
        return False
    else:
        ledger.update(retry_count=status.retry_count + 1)
    # An eviction says nothing about the next try. A node that turns pods away may do so for ever.
    if incident.event is not Event.POD_EVICTED or incident.cause.reason == "Rejected":
        ledger.back_off(quick=lifetime(incident) < ledger.timings.quick_failure)
    return True


def _restart(ledger: Ledger, action: Action, incident: Incident) -> None:
    roster, index = incident.roster, incident.index
    scope = {
        Action.RESTART_JOB: "",
        Action.RESTART_TASK: f" task {roster.name}",
        Action.RESTART_PARTITION: " one partition",
        Action.RESTART_POD: " one pod",
    }[action]
    message = f"Restarting{scope}, because {incident.what}"
    if not incident.by_cluster:
        message += f" (retry {ledger.status.retry_count} of {ledger.job.max_retry})"
    ledger.notices.append(Notice("Warning", "Restarting", message))
    if action is Action.RESTART_JOB:
        ledger.start_attempt(incident.event, message)
        return
    size = roster.replicas if action is Action.RESTART_TASK else 1
    if action is Action.RESTART_PARTITION and roster.spec.partition_policy:
        size = roster.spec.partition_policy.partition_size
    first = index - index % size
    ledger.replace_pods(roster, range(first, first + size))
    if action is not Action.RESTART_POD:  # That one may be the replacement which a timer waits for.
        ledger.timers.cancel(roster.name, range(first, first + size))
    ledger.enter(Phase.RESTARTING, incident.event, message)
