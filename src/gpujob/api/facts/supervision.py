"""Which jobs get a supervisor in each pod, and how its marks divide a log."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from gpujob.api.job import Job, dependencies
from gpujob.api.pods.record import Pod
from gpujob.api.quorum import Quorum
from gpujob.api.types.recovery import ElectedHub, Fallback, InPlace, Order, Recovery
from gpujob.inpod.supervisor import protocol

_FIRST_VERSION_WITH_HEARTBEATS = 3
_decode_order = msgspec.json.Decoder(Order).decode


def asks_for_in_place(job: Job) -> bool:
    return job.spec.recovery is not None and job.spec.recovery.mode == "InPlace"


def ruled_out(job: Job, in_place: InPlace | None = None) -> Fallback | None:
    """Why none of this job's restarts can be in place."""
    if in_place and in_place.fallback == Fallback.NO_PYTHON:
        return Fallback.NO_PYTHON
    for task in job.tasks.values():
        pod = task.template.get("spec") or {}
        if len(pod.get("containers") or []) != 1:
            return Fallback.SEVERAL_CONTAINERS
        main = job.main_container(task.name)
        if not main.get("command"):
            return Fallback.NO_COMMAND
        policy = main.get("restartPolicy") or pod.get("restartPolicy") or "Never"
        if policy != "Never" or main.get("restartPolicyRules"):
            return Fallback.RESTART_POLICY
    if Quorum.of(job).size < job.min_replicas or any(map(dependencies, job.tasks.values())):
        return Fallback.NOT_ONE_GANG
    return None


def first_order(job: Job, attempt: int, in_place: InPlace | None) -> Order | None:
    """The order that a new pod is made with, or None if it gets no supervisor."""
    if not asks_for_in_place(job) or ruled_out(job, in_place):
        return None
    order = Order(
        attempt,
        protocol.RUN,
        to_gather(job, in_place),
        version=protocol.VERSION,
        hub=in_place.hub if in_place else None,
        peer_timeout=peer_seconds(job),
    )
    return with_program(job, order)


def with_program(job: Job, order: Order) -> Order:
    """The order, for the code and `setup` that the job has now."""
    return replace(order, snapshot=job.snapshot, setup_run=job.spec.setup_run, program=job.program)


def peer_seconds(job: Job) -> float:
    return (job.spec.recovery or Recovery()).peer_seconds


def has_heartbeats(pod: Pod) -> bool:
    """Whether the pod has a supervisor that sends heartbeats, and can take over as the hub."""
    return pod.order is not None and pod.order.version >= _FIRST_VERSION_WITH_HEARTBEATS


def to_gather(job: Job, in_place: InPlace | None) -> tuple[tuple[str, int], ...]:
    """Each task's size, if the attempt may begin only when all those pods are ready for it."""
    tasks = job.tasks.values() if in_place and in_place.gathering else ()
    return tuple((task.name, task.replicas) for task in tasks)


def hub(job: Job) -> tuple[str, int]:
    """The task and index of the first pod, whose supervisor is the hub until it is lost."""
    return next((task.name for task in job.tasks.values() if task.replicas), ""), 0


def hub_among(job: Job, elected: ElectedHub | None, pods: Iterable[Pod]) -> Pod | None:
    """The pod whose supervisor hears from all the others: the elected one, or else the first."""
    if elected:
        return next((pod for pod in pods if pod.uid == elected.uid), None)
    first = hub(job)
    name = job.own_pod_name(*first)  # A pod that has taken its rank over was not born a hub.
    return next((pod for pod in pods if (pod.task, pod.index, pod.name) == (*first, name)), None)


class LastAttempt(NamedTuple):
    text: str
    """What the command wrote in it."""
    mark: protocol.Message
    """The supervisor's last word on it. Empty if there is none."""


def last_attempt(log: str) -> LastAttempt:
    """Cut the last attempt out of the end of a supervised container's log."""
    lines: list[str] = []
    last: protocol.Message = {}
    for line in log.splitlines(keepends=True):
        text, message = protocol.split(line)
        lines.append(text)
        if message and "failures" not in message:  # A hub of version 1 logs its reports too.
            last = message
            if message.get("started"):
                lines.clear()
    return LastAttempt("".join(lines), last)


def as_supervised(pod: Pod, annotation: str, last_words: str) -> Pod:
    """Add what a pod's order and termination message say to its record.

    A pod may have served several attempts. Its times and its failure become those of the last.
    """
    try:
        order = _decode_order(annotation)
    except msgspec.DecodeError:  # Someone has spoilt it. The next restart replaces the pod.
        return pod
    pod = replace(pod, order=order, told_to_stop=pod.told_to_stop or order.step == protocol.EXIT)
    if order.since and order.attempt == pod.attempt:
        pod = replace(pod, started=order.since, running_since=order.since)
    if not (mark := last_attempt(last_words).mark):
        return pod
    code = mark.get("exitCode")
    gave_up = bool(pod.failure and pod.failure.exit_codes == (code,))
    if failure := pod.failure:
        # Take the time and exit code from the supervisor's mark. The container may have outlasted
        # its command, waiting for an order.
        stamp = mark.get("time")
        is_sound = type(stamp) is int and failure.time and 0 < stamp < failure.time.timestamp()
        time = datetime.fromtimestamp(mark["time"], UTC) if is_sound else failure.time
        failure = replace(failure, message=last_attempt(failure.message).text, time=time)
        if type(code) is int and 0 < code < 256:  # It may even have been killed while it waited.
            failure = replace(failure, exit_codes=(code,))
    return replace(pod, failure=failure, last_attempt=mark["attempt"], gave_up=gave_up)
