"""Reads a pod's JSON into its record, skipping all that no decision needs."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from sys import intern

import msgspec

from gpujob.api import names
from gpujob.api.facts.supervision import as_supervised
from gpujob.api.pods.record import Pod, PodPhase, PodReason, Queued
from gpujob.api.types.recovery import Fallback
from gpujob.api.types.resource import OwnerReference
from gpujob.api.types.status import NODE_PRESSURE
from gpujob.api.types.uploads import STEP_MARK, failed_step
from gpujob.inpod.launch import LOG_IS_KEPT

STOP_DEADLINE_SECONDS = 1
"""The `activeDeadlineSeconds` by which the controller stops a pod that it means to keep."""

_MAX_MESSAGE = 2048
_FINISHED_EARLY = (
    ". If some pods had succeeded, Kueue needs its feature gate "
    "PodIntegrationCountSucceededPodsAsReady"
)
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
_REJECTED = "Pod was rejected"  # How a kubelet begins, whichever of its checks said no.
_UNDER_PRESSURE = "The node was low on resource"
# What a container runtime says of containers that it has lost track of, as in a reboot.
_FORGOTTEN = ("Unknown", "ContainerStatusUnknown")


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

    @property
    def last_words(self) -> str:
        """The end of the message, which is often the end of the log."""
        return self.message.removeprefix(f"{LOG_IS_KEPT}\n")[-_MAX_MESSAGE:]


class _State(_Part):
    waiting: _Detail | None = None
    running: _Detail | None = None
    terminated: _Detail | None = None


class _ContainerStatus(_Part):
    name: str
    state: _State = msgspec.field(default_factory=_State)
    last_state: _State = msgspec.field(default_factory=_State)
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
    pod_ip: str = msgspec.field(default="", name="podIP")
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
    """Decode a pod into its record.

    `admissions` has each admission system's label, and its reader for the pods that bear it.
    """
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
    failure = _failure(pod) if exits or status.phase == "Failed" else None
    restarted = [c for c in containers if c.restart_count and c.name not in _sidecars(pod.spec)]
    record = Pod(
        namespace=intern(metadata.namespace),
        name=metadata.name,
        uid=metadata.uid,
        resource_version=metadata.resource_version,
        owner=next((_shared(o) for o in metadata.owner_references if o.controller), None),
        task=intern(metadata.labels.get(names.TASK_LABEL, "")),
        index=_number(metadata.labels.get(names.INDEX_LABEL, "")),
        attempt=_number(metadata.labels.get(names.ATTEMPT_LABEL, "")),
        revision=intern(metadata.annotations.get(names.REVISION_ANNOTATION, "")),
        spare=names.SPARE_LABEL in metadata.labels,
        phase=status.phase,
        ready=_is_ready(status, conditions),
        has_begun=bool(exits) or any(container.state.running for container in containers),
        is_busy=bool(runs),
        node=intern(pod.spec.node_name),
        restarts=sum(container.restart_count for container in restarted),
        created=_shared_time(metadata.creation_timestamp),
        placed=scheduled.last_transition_time if scheduled and pod.spec.node_name else None,
        started=status.start_time,
        running_since=max((run.started_at for run in runs if run.started_at), default=None),
        ended=max((exit.finished_at for exit in exits if exit.finished_at), default=None),
        failure=failure,
        last_crash=_last_crash(restarted) if restarted else None,
        finished=_finished(pod) if exits and status.phase != "Succeeded" else (),
        disruption=_disruption(status, conditions, failure),
        unplaced=None if pod.spec.node_name else _unplaced(scheduled),
        waiting=_waiting(containers),
        deleted=deadline - timedelta(seconds=grace) if deadline else None,
        grace_seconds=grace,
        has_finalizers=bool(metadata.finalizers),
        told_to_stop=pod.spec.active_deadline_seconds == STOP_DEADLINE_SECONDS,
        grouped=bool(pod.spec.scheduling_group or pod.spec.workload_ref),
        group=intern(metadata.annotations.get("pod-group-name", "")),
        queued=queued,
    )
    if order := metadata.annotations.get(names.ORDER_ANNOTATION):
        record = msgspec.structs.replace(record, address=status.pod_ip)
        return as_supervised(record, order, exits[-1].message if exits else "")
    return record


@lru_cache(maxsize=4096)
def _shared(owner: OwnerReference) -> OwnerReference:
    """Intern an owner, so that all of a job's pods share one copy."""
    return owner


@lru_cache(maxsize=256)
def _shared_time(time: datetime) -> datetime:
    """Intern a time, so that all the pods of that second share one copy."""
    return time


def _number(label: str) -> int:
    """A label as a number. A spoilt one gives -1, so that its pod belongs to no attempt."""
    return int(label) if label.isdecimal() else -1


def _is_ready(status: _Status, conditions: dict[str, _Condition]) -> bool:
    if status.phase != "Running":
        return False
    if status.container_statuses:
        return all(container.ready for container in status.container_statuses)
    return "Ready" in conditions and conditions["Ready"].status == "True"


def _sidecars(spec: _Spec) -> set[str]:
    return {c.name for c in spec.init_containers if c.restart_policy == "Always"}


def _finished(pod: _Pod) -> tuple[str, ...]:
    """The names of the containers that have exited with 0 and will not restart."""
    spec = pod.spec
    final = {
        c.name for c in spec.containers if (c.restart_policy or spec.restart_policy) != "Always"
    }
    return tuple(
        container.name
        for container in pod.status.container_statuses
        if (exit := container.state.terminated) and not exit.exit_code and container.name in final
    )


def _last_crash(restarted: list[_ContainerStatus]) -> PodReason | None:
    """The last exit of the most restarted container that is down now."""
    for container in sorted(restarted, key=lambda container: -container.restart_count):
        exit = container.state.terminated or container.last_state.terminated
        if exit and exit.exit_code and not container.state.running:
            message = exit.last_words
            return PodReason(
                _reason(exit), message, exit.finished_at, (exit.exit_code,), container.name
            )
    return None


def _failure(pod: _Pod) -> PodReason | None:
    """Why the pod failed, from the first container that failed for good. None if none has."""
    spec, status = pod.spec, pod.status
    # A native sidecar is killed when the work is over, so its exit code means nothing.
    excused = _sidecars(spec)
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
    is_stopped = spec.active_deadline_seconds == STOP_DEADLINE_SECONDS
    if exits and is_stopped and status.reason == "DeadlineExceeded":
        status = _Status()  # Its words would be of our deadline, and hide the container's own.
    return PodReason(
        status.reason or _reason(first),
        status.message[-_MAX_MESSAGE:] or first.last_words,
        first.finished_at,
        tuple(exit.exit_code for _, exit in exits),
        name,
    )


def _reason(exit: _Detail) -> str:
    if exit.reason not in ("", "Error"):
        return exit.reason
    if exit.message.rstrip().endswith(f"{STEP_MARK}python"):  # The bootstrap found none.
        return Fallback.NO_PYTHON.value
    return failed_step(exit.message) or "Error"


def _disruption(
    status: _Status, conditions: dict[str, _Condition], failure: PodReason | None
) -> PodReason | None:
    """Why the cluster ends or has ended the pod. None if it does not."""
    if status.reason == "Evicted" and "exceed" in status.message and "limit" in status.message:
        return None  # The pod outgrew its own storage limit, and would do so again.
    # An admission system sets TerminationTarget before it deletes a pod, as Kubernetes sets
    # DisruptionTarget.
    if (stop := conditions.get("TerminationTarget")) and stop.status == "True":
        reason = "Preempted" if "Preempted" in stop.reason + stop.message else "Evicted"
        reason = "Deactivated" if "Deactivated" in stop.reason else reason
        hint = _FINISHED_EARLY if stop.reason.endswith("PodsReadyTimeout") else ""
        return _disrupted(reason, stop.message + hint, stop.last_transition_time)
    if (target := conditions.get("DisruptionTarget")) and target.status == "True":
        reason = _DISRUPTIONS.get(target.reason, "Evicted")
        return _disrupted(reason, target.message, target.last_transition_time)
    if status.phase == "Failed":
        if status.reason.startswith("OutOf") or status.message.startswith(_REJECTED):
            return _disrupted("Rejected", status.message)
        if status.reason in _DISRUPTIONS:
            return _disrupted(_DISRUPTIONS[status.reason], status.message)
    if failure and failure.reason in _FORGOTTEN:
        return _disrupted("NodeLost", failure.message)  # Its time is that of the node's return.
    return None


def _disrupted(reason: str, message: str, time: datetime | None = None) -> PodReason:
    diagnosis = NODE_PRESSURE if message.startswith(_UNDER_PRESSURE) else ""
    return PodReason(reason, message[:_MAX_MESSAGE], time, diagnosis=diagnosis)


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
