"""What has happened to a job's pods, read from their state and never from having seen it."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from msgspec import structs

from gpujob.api.pod import Cause, Pod
from gpujob.api.policies import Event
from gpujob.api.status import Failure
from gpujob.lifecycle.status_draft import Ledger
from gpujob.lifecycle.task_state import Roster
from gpujob.lifecycle.tracebacks import Postmortem, is_torchrun_summary, read_postmortem

_MOST_TIES = 5
_BY_OUR_SIGNALS = {137, 143}
_NO_LOG = Postmortem()
_DISRUPTED = {
    "Deleted": "was deleted",
    "Evicted": "was evicted",
    "Preempted": "was preempted",
    "NodeLost": "lost its node",
    "Rejected": "was rejected by its node",
}


@dataclass(frozen=True)
class Incident:
    event: Event
    roster: Roster
    index: int
    cause: Cause
    time: datetime
    what: str
    """A clause for messages, such as "pod train-worker-3 was evicted"."""
    by_cluster: bool = False
    """Whether it counts against `maxDisruptions`, and not against `maxRetry`."""
    postmortem: Postmortem = _NO_LOG
    same_second: tuple[str, ...] = ()

    @property
    def pod(self) -> Pod | None:
        return self.roster.pods.get(self.index)

    def as_failure(self, ledger: Ledger) -> Failure:
        name = ledger.job.pod_name(self.roster.name, self.index)
        return Failure(
            attempt=ledger.status.attempt,
            reason=self.cause.reason,
            time=self.time.replace(microsecond=0),
            pod=name,
            node=self.pod.node if self.pod else "",
            exit_code=next(iter(self.cause.exit_codes), None),
            message=self.postmortem.excerpt or read_postmortem(self.cause.message).excerpt,
            rank=self.postmortem.rank,
            exception=self.postmortem.exception,
            tied_with=tuple(other for other in self.same_second if other != name)[:_MOST_TIES],
        )


@dataclass(frozen=True)
class Success:
    roster: Roster
    index: int
    time: datetime


def endings(ledger: Ledger) -> list[Success | Incident]:
    """How open pods have ended, in the order in which a running controller would have seen it.

    One crash takes a gang's other ranks down with it, so the order decides what is blamed.
    Timestamps have whole seconds. In a tie the job's own failure comes last, as the likely victim.
    A pod that says it lost a peer comes after everything, since a victim can be quicker to die.
    """
    successes: list[Success] = []
    failures: list[Incident] = []
    others_run = False
    for roster in ledger.rosters.values():
        for pod in roster.open_pods():
            if pod.disruption:
                continue  # Even exit code 0 only means that it obeyed SIGTERM.
            if pod.failure:
                failures.append(_failure(ledger, roster, pod, pod.failure))
            elif pod.phase == "Succeeded":
                successes.append(Success(roster, pod.index, _no_later_than_now(ledger, pod.ended)))
            else:
                others_run |= pod.phase == "Running"
    first_failure = min((failure.time for failure in failures), default=None)
    causes = [
        *_disruptions(ledger, first_failure),
        *_with_ties([failure for failure in failures if not failure.postmortem.lost_a_peer]),
    ]
    victims = _with_ties([failure for failure in failures if failure.postmortem.lost_a_peer])
    if others_run and not causes:
        patience = ledger.timings.first_cause
        victims = [
            victim
            for victim in victims
            if _has_waited(ledger, victim)
            or ledger.timers.expired("FirstCause", victim.roster.name, victim.index, patience)
        ]
    found: list[Success | Incident] = [*successes, *causes]
    return [*sorted(found, key=_time), *sorted(victims, key=_time)]


def _time(ending: Success | Incident) -> datetime:
    return ending.time


def _has_waited(ledger: Ledger, victim: Incident) -> bool:
    """Whether a policy may already be waiting: for its timeout, or for the pod to end."""
    if ledger.timers.is_stored(Event.POD_FAILED, victim.roster.name, victim.index):
        return True
    # The phase would not do: a kubelet reports a container's end some time before the pod's.
    lives_on = victim.pod is not None and victim.pod.is_busy
    return lives_on and ledger.has_come(victim.time + ledger.timings.first_cause)


def _failure(ledger: Ledger, roster: Roster, pod: Pod, cause: Cause) -> Incident:
    what = f"pod {pod.name} failed"
    if cause.exit_codes:
        what += f" with exit code {cause.exit_codes[0]}"
    if cause.reason != "Error":
        what += f" ({cause.reason})"
    time = _no_later_than_now(ledger, cause.time)
    postmortem = read_postmortem(ledger.observed.log_tails.get(pod.uid) or cause.message)
    return Incident(Event.POD_FAILED, roster, pod.index, cause, time, what, postmortem=postmortem)


def _with_ties(failures: list[Incident]) -> list[Incident]:
    names_at: dict[datetime, list[str]] = defaultdict(list)
    for failure in failures:
        if failure.pod and len(names_at[failure.time]) <= _MOST_TIES:
            names_at[failure.time].append(failure.pod.name)
    return [replace(failure, same_second=tuple(names_at[failure.time])) for failure in failures]


def note_late_ties(ledger: Ledger) -> None:
    """Kubelets report at their own pace, so a pod being stopped may prove to have failed too."""
    if not ledger.status.failures or (last := ledger.status.failures[-1]).exit_code is None:
        return
    late = [
        pod.name
        for pod in ledger.pods
        if pod.deleted
        and pod.attempt == last.attempt
        and pod.name not in (last.pod, *last.tied_with)
        and (cause := pod.failure)
        and cause.time
        and cause.time <= last.time
        and _BY_OUR_SIGNALS.isdisjoint(cause.exit_codes)
        and not read_postmortem(cause.message).lost_a_peer
        and not is_torchrun_summary(cause.message)  # It hides whether it was a victim.
    ]
    tied = structs.replace(last, tied_with=(*last.tied_with, *sorted(late))[:_MOST_TIES])
    ledger.update(failures=(*ledger.status.failures[:-1], tied))


def _disruptions(ledger: Ledger, first_failure: datetime | None) -> Iterator[Incident]:
    for roster in ledger.rosters.values():
        for index in sorted(roster.open):
            pod = roster.pods.get(index)
            if pod and not (pod.deleted and pod.is_cut_short):
                # A mere threat may be withdrawn, but it does explain a peer's failure.
                carried_out = pod.has_ended or pod.failure or first_failure
                if not (pod.disruption and carried_out):
                    continue
            cause = (pod.disruption if pod else None) or Cause("Deleted")
            # With no time of its own, it gets the benefit of the doubt.
            time = cause.time or (pod.deleted if pod else None) or first_failure
            what = f"pod {ledger.job.pod_name(roster.name, index)} {_DISRUPTED[cause.reason]}"
            if pod and pod.node and cause.reason in ("NodeLost", "Rejected"):
                what += f" {pod.node}"
            time = _no_later_than_now(ledger, time)
            yield Incident(Event.POD_EVICTED, roster, index, cause, time, what, by_cluster=True)


def _no_later_than_now(ledger: Ledger, time: datetime | None) -> datetime:
    """A node's clock may be ahead of ours."""
    return min(time, ledger.second) if time else ledger.second


def lifetime(incident: Incident) -> timedelta:
    pod = incident.pod
    return incident.time - pod.started if pod and pod.started else timedelta()
