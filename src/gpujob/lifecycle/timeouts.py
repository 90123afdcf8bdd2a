"""Incidents that are a state of affairs, and not a pod's end. Each is checked at every decision."""

from collections.abc import Callable
from datetime import timedelta

from gpujob.api.pod import Cause, Pod
from gpujob.api.policies import Action, Event, Policy
from gpujob.api.status import Failure, Phase
from gpujob.lifecycle.incidents import Incident
from gpujob.lifecycle.policies import does_nothing, find_policy, is_due, perform
from gpujob.lifecycle.status_draft import Ledger
from gpujob.lifecycle.task_state import Roster
from gpujob.lifecycle.timers import WHOLE_TASK

CANNOT_START = {
    "ErrImagePull",
    "ImagePullBackOff",
    "ErrImageNeverPull",
    "InvalidImageName",
    "CreateContainerConfigError",
    "CreateContainerError",
    "FailedMount",
}


def task_completed(ledger: Ledger, roster: Roster) -> None:
    if not roster.is_complete or roster.completion_handled:
        return
    if policy := _policy(ledger, roster, Event.TASK_COMPLETED):
        last = roster.replicas - 1
        what = f"task {roster.name} completed"
        incident = Incident(Event.TASK_COMPLETED, roster, last, Cause(""), ledger.now, what)
        if is_due(ledger, policy, incident, WHOLE_TASK):
            roster.completion_handled = True
            perform(ledger, policy.action, incident)


def task_failed(ledger: Ledger, roster: Roster) -> None:
    """Containers that restart in place never fail their pod, so their restarts are counted."""
    if not (policy := _policy(ledger, roster, Event.TASK_FAILED)):
        return
    pods = [pod for pod in roster.open_pods() if not pod.has_ended]
    restarts = sum(pod.restarts for pod in pods)
    if restarts >= max(1, roster.spec.max_retry):
        worst = max(pods, key=lambda pod: pod.restarts)
        cause = Cause("CrashLoop", worst.waiting.message if worst.waiting else "")
        what = f"the containers of task {roster.name} kept restarting"
        incident = Incident(Event.TASK_FAILED, roster, worst.index, cause, ledger.now, what)
        if is_due(ledger, policy, incident, WHOLE_TASK):
            _act(ledger, policy, incident)


def pods_pending(ledger: Ledger, roster: Roster) -> None:
    if not (policy := _policy(ledger, roster, Event.POD_PENDING)):
        return
    # The pod's own timestamp is the stored deadline, and no namesake can inherit it. It is
    # rounded down, hence the extra second.
    patience = policy.delay + timedelta(seconds=1)
    for pod in roster.open_pods():
        overdue = pod.phase == "Pending" and ledger.has_come(pod.created + patience)
        if overdue and roster.is_open(pod.index):
            waiting = pod.unplaced or pod.waiting
            cause = Cause("PendingTooLong", waiting.message if waiting else "")
            what = f"pod {pod.name} was pending for {policy.timeout}"
            no_room = pod.unplaced is not None
            incident = Incident(
                Event.POD_PENDING, roster, pod.index, cause, ledger.now, what, no_room
            )
            _act(ledger, policy, incident)


def replacements_late(ledger: Ledger, roster: Roster) -> None:
    """A delayed PodEvicted policy acts if the pod's replacement has not started by then."""
    if not (policy := _policy(ledger, roster, Event.POD_EVICTED)):
        return
    attempt = ledger.status.attempt
    for task, index in ledger.timers.stored_for(Event.POD_EVICTED):
        pod = roster.pods.get(index) if roster.is_open(index) else None
        recovered = pod.phase != "Pending" if pod else index in roster.created
        cancelled = not ledger.timers.is_stored(Event.POD_EVICTED, task, index)
        if task != roster.name or index >= roster.replicas or recovered or cancelled:
            continue
        what = f"pod {ledger.job.pod_name(task, index)} was disrupted and is not running again"
        incident = Incident(Event.POD_EVICTED, roster, index, Cause(""), ledger.now, what, True)
        if is_due(ledger, policy, incident, index):
            perform(ledger, policy.action, incident, paid=True)
        if not ledger.is_in(attempt):
            return


def partly_placed(ledger: Ledger, roster: Roster) -> None:
    """Volcano's Unknown: some pods run, and the gang cannot be completed."""
    if not (policy := _policy(ledger, roster, Event.UNKNOWN)):
        return
    stuck = next((pod for pod in roster.open_pods() if pod.unplaced), None)
    if not stuck or not stuck.unplaced:
        return
    rosters = ledger.rosters.values()
    placed = [pod for r in rosters for pod in r.open_pods() if not pod.unplaced]
    short = len(placed) + sum(len(r.succeeded) for r in rosters) < ledger.job.gang_size
    if not short or all(pod.phase != "Running" for pod in placed):
        return
    delay = max(policy.delay, ledger.timings.partly_placed)
    if ledger.timers.expired(Event.UNKNOWN, roster.name, WHOLE_TASK, delay):
        cause = Cause("Unschedulable", stuck.unplaced.message)
        what = f"pod {stuck.name} could not be placed while others ran"
        _act(
            ledger,
            policy,
            Incident(Event.UNKNOWN, roster, stuck.index, cause, ledger.now, what, True),
        )


def cannot_start(ledger: Ledger, roster: Roster) -> None:
    """No retry would mend a wrong image name, and the rest of the gang holds its GPUs meanwhile."""
    patience = ledger.timings.cannot_start
    for pod in roster.open_pods():
        if (cause := _cannot_start(pod)) and ledger.timers.expired(
            "CannotStart", roster.name, pod.index, patience
        ):
            incident = Incident(Event.POD_FAILED, roster, pod.index, cause, ledger.now, "")
            ledger.record(incident.as_failure(ledger))
            message = f"Pod {pod.name} could not start ({cause.reason}): {cause.message}"
            ledger.stop(Phase.FAILED, "CannotStart", message)
            return


def stalled(ledger: Ledger) -> None:
    """No pod is to blame for silence, so the incident goes to the first that a policy covers."""
    if not ledger.observed.stalled or ledger.phase is not Phase.RUNNING:
        return
    job = ledger.job
    running = [
        (roster, pod, find_policy(job, roster.spec, Event.STALLED))
        for roster in ledger.rosters.values()
        if (pod := next((p for p in roster.open_pods() if p.phase == "Running"), None))
    ]
    if not running:
        return
    roster, pod, policy = min(running, key=lambda entry: entry[2] is None)
    what = f"no pod logged anything for {job.spec.stall_timeout}"
    incident = Incident(Event.STALLED, roster, pod.index, Cause("Stalled"), ledger.now, what)
    if policy and (
        does_nothing(policy, roster.spec) or not is_due(ledger, policy, incident, WHOLE_TASK)
    ):
        return
    ledger.record(
        Failure(ledger.status.attempt, "Stalled", ledger.second, message=what.capitalize())
    )
    perform(ledger, policy.action if policy else Action.RESTART_JOB, incident)


CHECKS: tuple[Callable[[Ledger, Roster], None], ...] = (
    task_completed,
    task_failed,
    replacements_late,
    pods_pending,
    partly_placed,
    cannot_start,
)


def _cannot_start(pod: Pod) -> Cause | None:
    return pod.waiting if pod.waiting and pod.waiting.reason in CANNOT_START else None


def _policy(ledger: Ledger, roster: Roster, event: Event) -> Policy | None:
    policy = find_policy(ledger.job, roster.spec, event)
    return None if policy is None or does_nothing(policy, roster.spec) else policy


def _act(ledger: Ledger, policy: Policy, incident: Incident) -> None:
    ledger.record(incident.as_failure(ledger))
    perform(ledger, policy.action, incident)
