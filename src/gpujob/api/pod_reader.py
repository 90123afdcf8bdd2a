"""Reads a pod's JSON into its record, skipping all that no decision needs."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from sys import intern

import msgspec

from gpujob.api import names
from gpujob.api.pod import Pod, PodPhase, PodReason, Queued
from gpujob.api.resource import OwnerReference

STOP_DEADLINE_SECONDS = 1
"""The `activeDeadlineSeconds` by which the controller stops a pod that it means to keep."""

_MAX_MESSAGE = 2048
_ORDINARY_WAITS = ("", "ContainerCreating", "PodInitializing")

# The reasons of the DisruptionTarget condition, and those that a kubelet fails a pod with.
_DISRUPTIONS = {
    "PreemptionByScheduler": "Preempted",
    "PreemptionByKubeScheduler": "Preempted",
    "Preempting": "Preempted",
    "DeletionByTaintManager": "NodeLost",
    "DeletionByPodGC": "NodeLost",
    "NodeLost": "NodeLost",
    "Evicted": "Evicted",
    "Shutdown": "Evicted",
    "NodeShutdown": "Evicted",
    "Terminated": "Evicted",
    "NodeAffinity": "Rejected",
    "UnexpectedAdmissionError": "Rejected",
    "ResourceReservationTimeout": "Rejected",
}


class _Part(msgspec.Struct, rename="camel", gc=False):
    pass


class PodMetadata(_Part):
    namespace: str
    name: str
    uid: str
    resource_version: str
    creation_timestamp: datetime
    labels: dict[str, str] = msgspec.field(default_factory=dict)
    annotations: dict[str, str] = msgspec.field(default_factory=dict)
    owner_references: tuple[OwnerReference, ...] = ()
    finalizers: tuple[str, ...] = ()
    deletion_timestamp: datetime | None = None
    deletion_grace_period_seconds: int = 0


class _Container(_Part):
    name: str
    restart_policy: str = ""
    restart_policy_rules: tuple[msgspec.Raw, ...] = ()


class _Spec(_Part):
    containers: tuple[_Container, ...] = ()
    init_containers: tuple[_Container, ...] = ()
    node_name: str = ""
    restart_policy: str = "Always"
    active_deadline_seconds: int | None = None
    scheduling_group: _Part | None = None
    workload_ref: _Part | None = None


class _Detail(_Part):
    reason: str = ""
    message: str = ""
    exit_code: int = 0
    started_at: datetime | None = None
    finished_at: datetime | None = None


class _State(_Part):
    waiting: _Detail | None = None
    running: _Detail | None = None
    terminated: _Detail | None = None


class _ContainerStatus(_Part):
    name: str
    state: _State = msgspec.field(default_factory=_State)
    ready: bool = False
    restart_count: int = 0


class _Condition(_Part):
    type: str
    status: str
    reason: str = ""
    message: str = ""
    last_transition_time: datetime | None = None


class _Status(_Part):
    phase: PodPhase = "Pending"
    reason: str = ""
    message: str = ""
    start_time: datetime | None = None
    conditions: tuple[_Condition, ...] = ()
    init_container_statuses: tuple[_ContainerStatus, ...] = ()
    container_statuses: tuple[_ContainerStatus, ...] = ()


class _Pod(_Part):
    metadata: PodMetadata
    spec: _Spec
    status: _Status = msgspec.field(default_factory=_Status)


_decode = msgspec.json.Decoder(_Pod).decode


def read_pod(
    data: bytes | msgspec.Raw,
    admissions: Sequence[tuple[str, Callable[[PodMetadata], Queued]]] = (),
) -> Pod:
    """`admissions` has each system's label, and its reader for the pods that bear it."""
    pod = _decode(data)
    metadata, status = pod.metadata, pod.status
    containers = status.init_container_statuses + status.container_statuses
    exits = [c.state.terminated for c in containers if c.state.terminated]
    runs = [c.state.running for c in status.container_statuses if c.state.running]
    conditions = {condition.type: condition for condition in status.conditions}
    scheduled = conditions.get("PodScheduled")
    grace = metadata.deletion_grace_period_seconds
    deadline = metadata.deletion_timestamp
    queued = None
    for label, read in admissions:
        if label in metadata.labels:
            queued = read(metadata)
    return Pod(
        namespace=intern(metadata.namespace),
        name=metadata.name,
        uid=metadata.uid,
        resource_version=metadata.resource_version,
        owner=next((_shared(o) for o in metadata.owner_references if o.controller), None),
        task=intern(metadata.labels.get(names.TASK_LABEL, "")),
        index=_number(metadata.labels.get(names.INDEX_LABEL, "")),
        attempt=_number(metadata.labels.get(names.ATTEMPT_LABEL, "")),
        revision=intern(metadata.annotations.get(names.REVISION_ANNOTATION, "")),
        phase=status.phase,
        ready=_is_ready(status, conditions),
        has_begun=bool(exits) or any(container.state.running for container in containers),
        is_busy=bool(runs),
        node=intern(pod.spec.node_name),
        restarts=sum(container.restart_count for container in containers),
        created=metadata.creation_timestamp,
        placed=scheduled.last_transition_time if scheduled and pod.spec.node_name else None,
        started=status.start_time,
        running_since=max((run.started_at for run in runs if run.started_at), default=None),
        ended=max((exit.finished_at for exit in exits if exit.finished_at), default=None),
        failure=_failure(pod) if exits or status.phase == "Failed" else None,
        disruption=_disruption(status, conditions),
        unplaced=None if pod.spec.node_name else _unplaced(scheduled),
        waiting=_waiting(containers),
        deleted=deadline - timedelta(seconds=grace) if deadline else None,
        grace_seconds=grace,
        has_finalizers=bool(metadata.finalizers),
        told_to_stop=pod.spec.active_deadline_seconds == STOP_DEADLINE_SECONDS,
        grouped=bool(pod.spec.scheduling_group or pod.spec.workload_ref),
        queued=queued,
    )


@lru_cache(maxsize=4096)
def _shared(owner: OwnerReference) -> OwnerReference:
    """One copy for all of a job's pods."""
    return owner


def _number(label: str) -> int:
    """-1 for a label that someone has spoilt: the pod then belongs to no attempt, and goes."""
    return int(label) if label.isdecimal() else -1


def _is_ready(status: _Status, conditions: dict[str, _Condition]) -> bool:
    if status.phase != "Running":
        return False
    if status.container_statuses:
        return all(container.ready for container in status.container_statuses)
    return "Ready" in conditions and conditions["Ready"].status == "True"


def _failure(pod: _Pod) -> PodReason | None:
    spec, status = pod.spec, pod.status
    # A native sidecar is killed when the work is over, so its exit code means nothing.
    excused = {c.name for c in spec.init_containers if c.restart_policy == "Always"}
    if status.phase != "Failed":
        excused |= {
            c.name
            for c in spec.init_containers + spec.containers
            if (c.restart_policy or spec.restart_policy) != "Never" or c.restart_policy_rules
        }
    exits = [
        (container.name, exit)
        for container in status.init_container_statuses + status.container_statuses
        if (exit := container.state.terminated) and exit.exit_code and container.name not in excused
    ]
    if status.phase == "Succeeded" or (not exits and status.phase != "Failed"):
        return None
    exits.sort(key=lambda named: named[1].finished_at or datetime.max.replace(tzinfo=UTC))
    name, first = exits[0] if exits else ("", _Detail())
    return PodReason(
        status.reason or first.reason or "Error",
        (status.message or first.message)[-_MAX_MESSAGE:],
        first.finished_at,
        tuple(exit.exit_code for _, exit in exits),
        name,
    )


def _disruption(status: _Status, conditions: dict[str, _Condition]) -> PodReason | None:
    if status.reason == "Evicted" and "exceed" in status.message and "limit" in status.message:
        return None  # The pod outgrew its own storage limit, and would do so again.
    # An admission system sets this before it deletes a pod, as Kubernetes does the next.
    if (stop := conditions.get("TerminationTarget")) and stop.status == "True":
        reason = "Preempted" if "Preempted" in stop.reason + stop.message else "Evicted"
        return PodReason(reason, stop.message[:_MAX_MESSAGE], stop.last_transition_time)
    if (target := conditions.get("DisruptionTarget")) and target.status == "True":
        reason = _DISRUPTIONS.get(target.reason, "Evicted")
        return PodReason(reason, target.message[:_MAX_MESSAGE], target.last_transition_time)
    by_kubelet = (
        "Rejected" if status.reason.startswith("OutOf") else _DISRUPTIONS.get(status.reason)
    )
    if by_kubelet and status.phase == "Failed":
        return PodReason(by_kubelet, status.message[:_MAX_MESSAGE])
    return None


def _unplaced(scheduled: _Condition | None) -> PodReason | None:
    if scheduled and scheduled.status == "False":
        # Every pod of a gang carries the same long message.
        return PodReason(intern(scheduled.reason), intern(scheduled.message[:_MAX_MESSAGE]))
    return None


def _waiting(containers: tuple[_ContainerStatus, ...]) -> PodReason | None:
    for container in containers:
        if (waiting := container.state.waiting) and waiting.reason not in _ORDINARY_WAITS:
            return PodReason(intern(waiting.reason), waiting.message[:_MAX_MESSAGE])
    return None
