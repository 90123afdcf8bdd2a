"""Why a job restarts or has stopped, as data. `messages` makes the sentence."""

from enum import StrEnum
from typing import Annotated

from gpujob.api.model import Model, doc

TOO_MANY_DISRUPTIONS = "TooManyDisruptions"
MAX_RETRY = "maxRetry"
MAX_DISRUPTIONS = "maxDisruptions"


class CauseReason(StrEnum):
    """The reasons why a job restarts or has stopped.

    docs/reasons.md is generated from these. A later release may store others.
    """

    POD_FAILED = "PodFailed"
    """A container failed. `pod`, `node`, `podReason`, `exitCode`, `signal`"""
    POD_EVICTED = "PodEvicted"
    """The cluster took a pod away. `pod`, `node`, `podReason`"""
    POD_PENDING = "PodPending"
    """A pod was pending for a policy's `timeout`. `pod`"""
    TASK_COMPLETED = "TaskCompleted"
    """All of a task's pods succeeded. `task`"""
    TASK_FAILED = "TaskFailed"
    """A task's containers kept restarting. `task`, `pod`"""
    UNKNOWN = "Unknown"
    """A pod could not be placed while others ran. `pod`"""
    STALLED = "Stalled"
    """No pod logged anything or was seen to advance for `timeout`."""
    CANNOT_START = "CannotStart"
    """A placed pod did not start in time. `pod`, `podReason`, `detail`"""
    DEACTIVATED = "Deactivated"
    """Its queue has withdrawn it, as Kueue does when its time is up. `pod`, `detail`"""
    REQUESTED = "Requested"
    """`spec.request` asked for the `action`."""
    SUSPENDED = "Suspended"
    """`spec.suspend` is true."""
    IDLE = "Idle"
    """Nobody used it and nothing computed for `timeout`. It is suspended until it is resumed."""
    RESUMED = "Resumed"
    """`spec.suspend` was unset, or a request with this `action` came."""
    SCALED = "Scaled"
    """The job's size changed, and every pod depends on it."""
    REASSIGNED = "Reassigned"
    """An attempt waited for pods, and the next has spares instead, or fewer `pods`."""
    GROWN = "Grown"
    """An elastic job stops, to go on with more `pods`."""
    EDITED = "Edited"
    """The short form's image, command or gpus changed, or run did."""
    NEW_CODE = "NewCode"
    """Its code or `setupRun` changed, or its command did within the run."""
    DELETED = "Deleted"
    """It was deleted before it had ended. Only the history and messages have this reason."""
    NO_ANSWER = "NoAnswer"
    """A restart in place did not get under way, and the pods are replaced at no charge."""
    INVALID_SPEC = "InvalidSpec"
    """The job cannot run as written. `detail`"""
    DEADLINE_EXCEEDED = "DeadlineExceeded"
    """It ran past `activeDeadlineSeconds`. `limit`"""
    DEPENDENCY_FAILED = "DependencyFailed"
    """What a `task` depends on has failed."""
    PREDECESSOR_FAILED = "PredecessorFailed"
    """A `job` of `spec.after` did not succeed. `detail` is its message, or that of `firstJob`."""
    PODS_SUCCEEDED = "PodsSucceeded"
    """Enough pods succeeded, and none is left. `succeeded`, `pods`"""
    MIN_SUCCESS = "MinSuccess"
    """It reached `minSuccess`. `limit`"""
    TOO_FEW_SUCCEEDED = "TooFewSucceeded"
    """No pod is left, and too few succeeded. `succeeded`, `pods`, `limit`, `task`"""


SUCCESSES = (CauseReason.PODS_SUCCEEDED, CauseReason.MIN_SUCCESS)
_PLANNED = (
    CauseReason.REQUESTED,
    CauseReason.SUSPENDED,
    CauseReason.IDLE,
    CauseReason.SCALED,
    CauseReason.GROWN,
    CauseReason.EDITED,
    CauseReason.NEW_CODE,
    CauseReason.DELETED,
    CauseReason.TASK_COMPLETED,
)


def loses_work(reason: str) -> bool:
    """Whether the GPU time of an attempt that ended for this reason counts as lost."""
    return reason not in (*SUCCESSES, *_PLANNED)


class Cause(Model, frozen=True):
    reason: Annotated[str, doc("One word for programs. It says which other fields are set.")]
    attempt: Annotated[int | None, doc("The attempt that it happened in.")] = None
    action: Annotated[str, doc("What a policy or a request did about it.")] = ""
    pod: Annotated[str, doc("The pod that it happened to.")] = ""
    pod_reason: Annotated[str, doc("Such as Error, OOMKilled, Preempted or NodeLost.")] = ""
    exit_code: Annotated[int | None, doc("Of the container that failed first.")] = None
    node: Annotated[str, doc("The pod's node.")] = ""
    task: Annotated[str, doc("The task that it happened to.")] = ""
    job: Annotated[str, doc("The other job that it happened to.")] = ""
    timeout: Annotated[str, doc("The time that ran out.")] = ""
    retry: Annotated[int, doc("Which retry the restart is, if it spends one.")] = 0
    exhausted: Annotated[
        str, doc("The field that allows no further restart: maxRetry or maxDisruptions.")
    ] = ""
    limit: Annotated[int, doc("The value of the field that applies.", format="int64")] = 0
    succeeded: Annotated[int, doc("How many pods succeeded.")] = 0
    task_succeeded: Annotated[int, doc("How many of those were the task's.")] = 0
    pods: Annotated[int, doc("How many the job had, or goes on with.")] = 0
    detail: Annotated[str, doc("The cluster's words, or the spec's mistakes, for people.")] = ""
    signal: Annotated[str, doc("The signal that killed the pod's process.")] = ""
    first_job: Annotated[str, doc("The job that failed first, if `job` only came after it.")] = ""

    @property
    def status_reason(self) -> str:
        return TOO_MANY_DISRUPTIONS if self.exhausted == MAX_DISRUPTIONS else self.reason
