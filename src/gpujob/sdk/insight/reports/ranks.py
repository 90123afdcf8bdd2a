"""The state of each of a job's pods, from the status and from the pods that still exist."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from enum import StrEnum

import msgspec

from gpujob.api.facts.phases import NO_STATUS
from gpujob.api.job import Job
from gpujob.api.pods.record import Pod
from gpujob.api.reasons.first_cause import fatal_failure
from gpujob.api.types.status import Status, TaskStatus
from gpujob.api.units import format_indexes, parse_indexes
from gpujob.sdk.insight.findings import Result


class RankState(StrEnum):
    """What one of a job's pods is doing. The states that matter most come first."""

    FIRST_CAUSE = "first cause"
    FAILED = "failed"
    STUCK = "stuck"
    WAITING = "waiting"
    STARTING = "starting"
    ABSENT = "no pod"
    UNKNOWN = "unknown"
    STOPPED = "stopped"
    RUNNING = "running"
    SUCCEEDED = "succeeded"


class TaskRanks(Result, frozen=True):
    task: str
    replicas: int
    gpus_per_pod: int
    indexes: dict[RankState, str]
    """As ranges, such as 0-6,9."""
    nodes: dict[str, str] = msgspec.field(default_factory=dict)
    """The indexes whose pods are on each node, likewise."""

    def states(self) -> list[RankState]:
        """Each pod's state, in the order of their indexes."""
        found = {i: state for state, text in self.indexes.items() for i in parse_indexes(text)}
        return [found[index] for index in range(self.replicas)]


def ranks(job: Job, pods: Sequence[Pod] | None) -> tuple[TaskRanks, ...]:
    """Each task's pods by state. `pods` are the current attempt's, or None if unknown."""
    status = job.stored.status or NO_STATUS
    stored = {task.name: task for task in status.tasks}
    fatal = fatal_failure(job.stored)
    latest = (f for f in reversed(status.failures) if f.attempt == status.attempt)
    cause = fatal or next(latest, None)
    # In a job that has ended for another reason, a stopped pod is the failed one's replacement.
    may_be_stopped = fatal or status.phase.is_active
    result = []
    for name, task in job.tasks.items():
        states = _from_status(status, stored.get(name), guess=pods is None)
        for pod in pods or ():
            if pod.task == name and pod.index not in states:
                states[pod.index] = _from_pod(pod, status)
        ran = not status.phase.is_active and status.running_time
        indexes = defaultdict(list)
        for index in range(task.replicas):
            state = states.get(index, RankState.STOPPED if ran else RankState.ABSENT)
            blamed = state is RankState.FAILED or (state is RankState.STOPPED and may_be_stopped)
            if cause and blamed and job.pod_name(name, index) == cause.pod:
                state = RankState.FIRST_CAUSE
            indexes[state].append(index)
        ranges = {state: format_indexes(indexes[state]) for state in RankState if state in indexes}
        nodes = _by_node(pod for pod in pods or () if pod.task == name)
        result.append(TaskRanks(name, task.replicas, job.gpus_per_pod[name], ranges, nodes))
    return tuple(result)


def _by_node(pods: Iterable[Pod]) -> dict[str, str]:
    indexes = defaultdict(set)
    for pod in pods:
        indexes[pod.node].add(pod.index)
    return {node: format_indexes(found) for node, found in indexes.items() if node}


def _from_status(status: Status, task: TaskStatus | None, *, guess: bool) -> dict[int, RankState]:
    if task is None:
        return {}
    states = {}
    if guess and status.phase.is_active:
        # The status counts the open pods in each phase, but does not say which is which.
        alike = RankState.WAITING if task.pending else RankState.RUNNING
        state = RankState.UNKNOWN if task.pending and task.running else alike
        states = dict.fromkeys(parse_indexes(task.created_indexes), state)
    states |= dict.fromkeys(parse_indexes(task.succeeded_indexes), RankState.SUCCEEDED)
    return states | dict.fromkeys(parse_indexes(task.failed_indexes), RankState.FAILED)


def _from_pod(pod: Pod, status: Status) -> RankState:
    if pod.deleted or not status.phase.is_active:
        return RankState.STOPPED
    if pod.failure:
        return RankState.FAILED
    if pod.waiting:
        return RankState.STUCK
    if pod.phase == "Pending":
        return RankState.STARTING if pod.node else RankState.WAITING
    return RankState.SUCCEEDED if pod.phase == "Succeeded" else RankState.RUNNING
