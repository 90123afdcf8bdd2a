"""What has happened to a job's pods, read from their state and never from having seen it."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from msgspec import structs

from gpujob.api.pods.record import Pod, PodReason
from gpujob.api.reasons.cause import Cause
from gpujob.api.types.policies import Event
from gpujob.api.types.status import Failure
from gpujob.api.types.uploads import STEP_FAILURES
from gpujob.inpod.supervisor.protocol import EXIT
from gpujob.lifecycle.status_draft import StatusDraft
from gpujob.lifecycle.task_state import TaskState
from gpujob.lifecycle.tracebacks import CrashReport, read_crash_report

_MOST_TIES = 5
_BY_OUR_SIGNALS = {137, 143}
_NO_LOG = CrashReport()


@dataclass(frozen=True)
class Incident:
    """Something that happened to a pod or a task, and that a policy may act on."""

    event: Event
    task_state: TaskState
    index: int
    cause: PodReason
    time: datetime
    by_cluster: bool = False
    """Whether it counts against `maxDisruptions`, and not against `maxRetry`."""
    crash: CrashReport = _NO_LOG
    same_second: tuple[str, ...] = ()
    timeout: str = ""
    """The time that ran out, if that is what happened."""
    bad_node: str = ""
    """A node for new pods to stay away from."""

    @property
    def pod(self) -> Pod | None:
        return self.task_state.pods.get(self.index)

    @property
    def diagnosis(self) -> str:
        return self.cause.diagnosis or self.crash.diagnosis

    def pod_name(self, draft: StatusDraft) -> str:
        return draft.job.pod_name(self.task_state.name, self.index)

    def as_cause(self, draft: StatusDraft, action: str = "") -> Cause:
        cause = Cause(self.event, action=action, task=self.task_state.name, timeout=self.timeout)
        if self.event in (Event.TASK_COMPLETED, Event.STALLED):  # No one pod is to blame.
            return cause
        return structs.replace(
            cause,
            pod=self.pod_name(draft),
            pod_reason=self.cause.reason,
            exit_code=next(iter(self.cause.exit_codes), None),
            signal=self.crash.signal,
            node=self.pod.node if self.pod else "",
        )

    def as_failure(self, draft: StatusDraft) -> Failure:
        name = self.pod_name(draft)
        has_moved = (self.task_state.name, self.index) in draft.job.moved_ranks
        return Failure(
            attempt=draft.status.attempt,
            reason=self.cause.reason,
            time=self.time.replace(microsecond=0),
            pod=name,
            node=self.pod.node if self.pod else "",
            exit_code=next(iter(self.cause.exit_codes), None),
            message=self.crash.excerpt or read_crash_report(self.cause.message).excerpt,
            rank=self.crash.rank,
            exception=self.crash.exception,
            tied_with=tuple(other for other in self.same_second if other != name)[:_MOST_TIES],
            diagnosis=self.diagnosis,
            memory_asked=self.crash.memory_asked,
            signal=self.crash.signal,
            task=self.task_state.name if has_moved else "",
            index=self.index if has_moved else None,
        )


@dataclass(frozen=True)
class Success:
    task_state: TaskState
    index: int
    time: datetime


def endings(draft: StatusDraft) -> list[Success | Incident]:
    """How open pods have ended, in the order in which a running controller would have seen it.

    One crash takes a gang's other ranks down with it, so the order decides what is blamed.
    Timestamps have whole seconds. In a tie the job's own failure comes last, as the likely victim.
    A pod that says it lost a peer comes after everything, since a victim can be quicker to die.
    """
    successes: list[Success] = []
    failures: list[Incident] = []
    others_run = False
    for task_state in draft.task_states.values():
        crashed = _seen_to_crash(draft, task_state)
        failures += (_earlier_failure(draft, task_state, index) for index in sorted(crashed))
        for pod in task_state.open_pods():
            if pod.index in crashed:
                continue
            if draft.has_succeeded(task_state, pod):
                time = _no_later_than_now(draft, pod.ended)
                successes.append(Success(task_state, pod.index, time))
            elif pod.failure and not pod.disruption:
                failures.append(_failure(draft, task_state, pod, pod.failure))
            elif not pod.disruption:
                others_run |= pod.phase == "Running"
    first_failure = min((failure.time for failure in failures), default=None)
    causes = [
        *_disruptions(draft, first_failure),
        *_with_ties([failure for failure in failures if not failure.crash.lost_a_peer]),
    ]
    victims = _with_ties([failure for failure in failures if failure.crash.lost_a_peer])
    if others_run and not causes:
        patience = draft.timings.first_cause
        victims = [
            victim
            for victim in victims
            if _has_waited(draft, victim)
            or draft.timers.expired("FirstCause", victim.task_state.name, victim.index, patience)
        ]
    found: list[Success | Incident] = [*successes, *causes]
    return [*sorted(found, key=_time), *sorted(victims, key=_time)]


def _time(ending: Success | Incident) -> datetime:
    return ending.time


def _has_waited(draft: StatusDraft, victim: Incident) -> bool:
    """Whether a pod that lost a peer has waited long enough for the real cause to show.

    It has if a policy's timer runs for it, or if its other containers have run on for that long.
    """
    if draft.timers.is_stored(Event.POD_FAILED, victim.task_state.name, victim.index):
        return True
    # Look at the containers and not the phase: a kubelet reports a container's end some time before
    # the pod's.
    lives_on = victim.pod is not None and victim.pod.is_busy
    return lives_on and draft.has_come(victim.time + draft.timings.first_cause)


def _failure(draft: StatusDraft, task_state: TaskState, pod: Pod, cause: PodReason) -> Incident:
    time = _no_later_than_now(draft, cause.time)
    log = draft.observed.log_tails.get(pod.uid) or cause.message
    crash = read_crash_report(log, next(iter(cause.exit_codes), None))
    if cause.reason in STEP_FAILURES.values():  # It has met no peer, whatever pip says.
        crash = replace(crash, lost_a_peer=False)
    return Incident(Event.POD_FAILED, task_state, pod.index, cause, time, crash=crash)


def _seen_to_crash(draft: StatusDraft, task_state: TaskState) -> set[int]:
    """The open indexes whose failure a timer is waiting on. No later eviction excuses it."""
    # The first release stored such a timer with no failure, so only the pod says what it was.
    failed = draft.timers.stored_for(Event.POD_FAILED) if draft.status.failures else ()
    timers = (*failed, *draft.timers.stored_for("FirstCause"))
    return {i for task, i in timers if task == task_state.name and task_state.is_open(i)}


def _earlier_failure(draft: StatusDraft, task_state: TaskState, index: int) -> Incident:
    """A failure that a timer waits on: from the pod, or else from what the status kept."""
    if (pod := task_state.pods.get(index)) and pod.failure:
        return _failure(draft, task_state, pod, pod.failure)
    incident = Incident(Event.POD_FAILED, task_state, index, PodReason("Error"), draft.second)
    name = incident.pod_name(draft)
    kept = next(
        (failure for failure in reversed(draft.status.failures) if failure.pod == name), None
    )
    if not (kept and draft.timers.is_stored(Event.POD_FAILED, task_state.name, index)):
        return replace(incident, crash=CrashReport(lost_a_peer=True))
    codes = () if kept.exit_code is None else (kept.exit_code,)
    cause = PodReason(kept.reason, kept.message, kept.time, codes)
    return replace(incident, cause=cause, time=kept.time)


def _with_ties(failures: list[Incident]) -> list[Incident]:
    """Give each failure the names of some pods that failed in the same second."""
    names_at: dict[datetime, list[str]] = defaultdict(list)
    for failure in failures:
        if failure.pod and len(names_at[failure.time]) <= _MOST_TIES:
            names_at[failure.time].append(failure.pod.name)
    return [replace(failure, same_second=tuple(names_at[failure.time])) for failure in failures]


def note_late_ties(draft: StatusDraft) -> None:
    """Add pods that prove to have failed in the same second to the last failure's `tied_with`.

    Kubelets report at their own pace, so this may show only as the pods are stopped.
    """
    if not draft.status.failures or (last := draft.status.failures[-1]).exit_code is None:
        return
    known = {name: task_state.failed for name, task_state in draft.task_states.items()}
    late = [
        pod.name
        for pod in draft.pods
        if (pod.deleted or (pod.told_to_stop and pod.index not in known.get(pod.task, ())))
        and not (pod.order and pod.order.step == EXIT)  # Its failure was known.
        and pod.attempt == last.attempt
        and pod.name not in (last.pod, *last.tied_with)
        and (cause := pod.failure)
        and cause.time
        and cause.time <= last.time
        and _BY_OUR_SIGNALS.isdisjoint(cause.exit_codes)
        and not (crash := read_crash_report(cause.message, *cause.exit_codes[:1])).lost_a_peer
        and not crash.is_second_hand
    ]
    tied = structs.replace(last, tied_with=(*last.tied_with, *sorted(late))[:_MOST_TIES])
    draft.update(failures=(*draft.status.failures[:-1], tied))


def _disruptions(draft: StatusDraft, first_failure: datetime | None) -> Iterator[Incident]:
    """The open pods that the cluster has ended or taken away."""
    for task_state in draft.task_states.values():
        for index in sorted(task_state.open - _seen_to_crash(draft, task_state)):
            pod = task_state.pods.get(index)
            if pod and not (pod.deleted and pod.is_cut_short):
                # A disruption that is only announced may be withdrawn. It counts once the pod has
                # ended, failed or been fenced, or if it explains a peer's failure.
                carried_out = pod.has_ended or pod.fenced or pod.failure or first_failure
                if not (pod.disruption and carried_out):
                    continue
            cause = (pod.disruption if pod else None) or PodReason("Deleted")
            # A disruption with no time of its own is dated at the first failure, and so gets the
            # benefit of the doubt.
            time = cause.time or (pod.deleted if pod else None) or first_failure
            time = _no_later_than_now(draft, time)
            at_fault = cause.reason in ("NodeLost", "Rejected") or cause.diagnosis
            node = pod.node if pod and at_fault else ""
            yield Incident(Event.POD_EVICTED, task_state, index, cause, time, True, bad_node=node)


def _no_later_than_now(draft: StatusDraft, time: datetime | None) -> datetime:
    """Limit a node's timestamp to the present, since its clock may be ahead of ours."""
    return min(time, draft.second) if time else draft.second


def lifetime(incident: Incident) -> timedelta:
    pod = incident.pod
    return incident.time - pod.started if pod and pod.started else timedelta()
