"""Which action an incident calls for, and what that action does."""

from msgspec.structs import replace

from gpujob.api.facts.phases import ON_ACTION
from gpujob.api.job import Job
from gpujob.api.reasons.cause import MAX_DISRUPTIONS, MAX_RETRY, CauseReason
from gpujob.api.reasons.diagnoses import GPU_FAULT
from gpujob.api.reasons.waiting import Waiting, WaitReason
from gpujob.api.types.policies import Action, Event, Policy
from gpujob.api.types.spec import TaskSpec
from gpujob.api.types.status import NEVER_STARTED, Phase
from gpujob.lifecycle import hold, spares, success
from gpujob.lifecycle.incidents import Incident, lifetime
from gpujob.lifecycle.status_draft import StatusDraft

# Disruptions after which a node still looks healthy. A queue sees for itself that one is lost.
_FAULTY_NODE = ("Rejected", GPU_FAULT, NEVER_STARTED, "PeerNotStarted")


def find_policy(
    job: Job, task: TaskSpec, event: Event, exit_codes: tuple[int, ...] = ()
) -> Policy | None:
    """The first policy that matches. The task's come before the job's."""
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
    """Record a pod's own failure, and apply its policy.

    With no policy the job restarts, unless it can still succeed without that pod.
    """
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
    else:
        # Recorded when first seen: the pod may be gone by the time that the policy acts.
        failure, due = incident.as_failure(draft), is_due(draft, policy, incident, index)
        known = any((f.pod, f.time) == (failure.pod, failure.time) for f in draft.status.failures)
        if not draft.timers.is_stored(incident.event, task_state.name, index) or (
            due and not known
        ):
            draft.record(failure)
        if due:
            perform(draft, policy.action, incident)


def on_disruption(draft: StatusDraft, incident: Incident) -> None:
    """Record that the cluster took a pod away, and apply its policy.

    With no policy a gang restarts as a whole, and any other job replaces that one pod.
    """
    policy = find_policy(draft.job, incident.task_state.spec, incident.event)
    draft.record(incident.as_failure(draft))
    draft.avoid(incident.bad_node)
    if incident.cause.reason == CauseReason.DEACTIVATED:  # New pods would undo what was decided.
        cause = replace(incident.as_cause(draft), reason=CauseReason.DEACTIVATED)
        draft.stop(Phase.ABORTING, replace(cause, detail=incident.cause.message))
        return
    if policy is None:
        is_whole = draft.job.is_gang or spares.can_move_ranks(draft)
        action = Action.RESTART_JOB if is_whole else Action.RESTART_POD
    elif does_nothing(policy, incident.task_state.spec):
        action = Action.RESTART_POD
    else:
        # While the timer runs, a replacement gets its chance to start.
        due = is_due(draft, policy, incident, incident.index)
        action = policy.action if due else Action.RESTART_POD
    is_faulty = incident.cause.reason in _FAULTY_NODE
    if is_faulty and draft.exclude_if_pinned(incident.bad_node) and draft.job.is_gang:
        # Only a new group gets other nodes, and that takes new pods for the whole gang.
        action = Action.RESTART_JOB if action.restarts else action
    perform(draft, action, incident)


def is_due(draft: StatusDraft, policy: Policy, incident: Incident, timer_index: int) -> bool:
    """Whether the policy's timeout has passed. If not, its timer runs, and the status says so."""
    due = draft.timers.expired(incident.event, incident.task_state.name, timer_index, policy.delay)
    if not due and not draft.delayed_action:
        draft.delayed_action = Waiting(
            WaitReason.POLICY_DELAY,
            timeout=policy.timeout or "",
            incident=incident.as_cause(draft, policy.action),
        )
    return due


def perform(draft: StatusDraft, action: Action, incident: Incident, *, paid: bool = False) -> None:
    """Carry out a policy's action. `paid` means that its incident was charged earlier."""
    if not action.restarts:
        draft.stop(ON_ACTION[draft.phase][action], incident.as_cause(draft, action))
    elif paid or _charge(draft, incident):
        _restart(draft, action, incident)


def _charge(draft: StatusDraft, incident: Incident) -> bool:
    """Take one restart from the right budget, or fail the job if there is none left."""
    job, status = draft.job, draft.status
    cause = incident.as_cause(draft)
    if incident.by_cluster:
        if (most := job.spec.max_disruptions) is not None and status.disruption_count >= most:
            draft.stop(Phase.FAILED, replace(cause, exhausted=MAX_DISRUPTIONS, limit=most))
            return False
        draft.update(disruption_count=status.disruption_count + 1)
    elif status.retry_count >= job.max_retry:
        hold.hold_or_fail(draft, replace(cause, exhausted=MAX_RETRY, limit=job.max_retry))
        return False
    else:
        draft.update(retry_count=status.retry_count + 1)
    # Back off, except after a plain eviction, which says nothing about the next try. A node that
    # turns pods away may do so for ever.
    may_recur = incident.cause.reason == "Rejected" or incident.diagnosis
    if incident.event is not Event.POD_EVICTED or may_recur:
        draft.back_off(quick=lifetime(incident) < draft.timings.crash_loop)
    return True


def _restart(draft: StatusDraft, action: Action, incident: Incident) -> None:
    task_state, index = incident.task_state, incident.index
    cause = incident.as_cause(draft, action)
    if not incident.by_cluster:
        cause = replace(cause, retry=draft.status.retry_count, limit=draft.job.max_retry)
    draft.announce("Warning", "Restarting", cause)
    if action is Action.RESTART_JOB:
        draft.start_attempt(cause)
        return
    size = task_state.replicas if action is Action.RESTART_TASK else 1
    if action is Action.RESTART_PARTITION and task_state.spec.partition_policy:
        size = task_state.spec.partition_policy.partition_size
    first = index - index % size
    draft.replace_pods(task_state, range(first, first + size))
    if action is not Action.RESTART_POD:  # That one may be the replacement which a timer waits for.
        draft.timers.cancel(task_state.name, range(first, first + size))
    draft.enter(Phase.RESTARTING, cause)
