"""Why a job waits, as data. `messages` makes the sentence.

It holds no clock and no running count, so that only a new reason costs a status write.
"""

from datetime import timedelta
from enum import StrEnum
from typing import Annotated

from gpujob.api.model import Model, doc
from gpujob.api.reasons.cause import Cause

LONGEST_RETRY = timedelta(seconds=15)
"""The longest pause between two tries of what the API server has refused."""


class WaitReason(StrEnum):
    """The reasons why a job waits.

    docs/reasons.md is generated from these. A later release may store others.
    """

    INVALID_SPEC = "InvalidSpec"
    """An edit cannot be carried out. The pods run on until it is undone. `detail`"""
    QUOTA_EXCEEDED = "QuotaExceeded"
    """A ResourceQuota has too little left. `kind`, `name`, `refused`, `limits`, `detail`"""
    CANNOT_CREATE = "CannotCreate"
    """The API server refuses an object, or does not answer. `kind`, `name`, `detail`"""
    CANNOT_READ = "CannotRead"
    """The same for a read. With no `name`, of the scheduler's objects. `kind`, `name`, `detail`"""
    NAME_TAKEN = "NameTaken"
    """An object that is not the job's has a name that it needs. `kind`, `name`, `owner`"""
    EARLIER_JOB = "EarlierJob"
    """A deleted job of the same name has left an object behind. `kind`, `name`"""
    OLD_OBJECT = "OldObject"
    """An object has to go before it can be made again. `kind`, `name`"""
    CLAIM_MISSING = "ClaimMissing"
    """A volume's claim, a device claim or its template does not exist. `kind`, `name`"""
    PREDECESSOR = "Predecessor"
    """A job of `spec.after` has yet to meet its `condition`. `kind`, `name`"""
    PREDECESSOR_MISSING = "PredecessorMissing"
    """A job of `spec.after` does not exist. `kind`, `name`, `condition`"""
    PREDECESSOR_SWEEP = "PredecessorSweep"
    """Some jobs of a sweep in `spec.after` have yet to meet its `condition`. The sweep's `name`"""
    PREDECESSOR_CYCLE = "PredecessorCycle"
    """Jobs wait for each other. `awaited` has them, this one first."""
    CONCURRENCY = "Concurrency"
    """Its concurrency group is at its limit. The group's `name`, `limit`"""
    UPLOAD_MISSING = "UploadMissing"
    """A Secret with its code or variables has not been sent, or was deleted. `kind`, `name`"""
    KIND_NOT_SERVED = "KindNotServed"
    """The cluster lacks a kind that `--gang` demands. `kind`, `name` of its group, `system`"""
    WORKLOAD_MISSING = "WorkloadMissing"
    """The job's parent has not made its Workload. `owner`"""
    WORKLOAD_INVALID = "WorkloadInvalid"
    """No group can be made from the job's Workload, or its parent's. `owner`, `detail`"""
    QUEUED = "Queued"
    """A queue has not admitted it. `system`, `queue`, `detail`, the group's `kind` and `name`"""
    GROUP_PENDING = "GroupPending"
    """A gang scheduler has yet to place its group. `system`, `kind`, `name`"""
    GROUP_UNSCHEDULABLE = "GroupUnschedulable"
    """A gang scheduler cannot place its group. `system`, `kind`, `name`, `detail`, `scheduler`"""
    GROUP_UNANSWERED = "GroupUnanswered"
    """A gang scheduler's kinds are served, but it does not answer. `system`, `kind`, `name`"""
    UNSCHEDULABLE = "Unschedulable"
    """The scheduler has found no node for a pod. `pod`, `scheduler`"""
    NEVER_FITS = "NeverFits"
    """It would not fit on the present nodes even if they were empty. `gangSize`"""
    GAVE_BACK = "GaveBack"
    """It gave back the part of its gang that was placed, and waits for its turn."""
    CREATING = "Creating"
    """Its pods are being created."""
    PLACING = "Placing"
    """The scheduler has not answered for its pods yet."""
    STARTING = "Starting"
    """Its pods have nodes, and have yet to start."""
    IMAGE_PULL = "ImagePull"
    """An image cannot be pulled. `pod`, `detail`"""
    MOUNT_MISSING = "MountMissing"
    """A Secret or ConfigMap, or its `key`, does not exist. `pod`, `kind`, `name`"""
    CANNOT_START = "CannotStart"
    """A container does not start for another reason. `pod`, `podReason`, `detail`"""
    CRASH_LOOP = "CrashLoop"
    """A container keeps crashing within its pod. `pod`"""
    CONTAINER_FAILED = "ContainerFailed"
    """A container has failed, and its pod's others still run. `pod`"""
    POLICY_DELAY = "PolicyDelay"
    """A policy acts when its timeout has passed. `timeout`, `incident`"""
    DEPENDENCY = "Dependency"
    """`dependsOn` holds a task back. `task`, `awaited`, `iteration`, `condition`"""
    SCALED_TO_ZERO = "ScaledToZero"
    """It has no replicas."""
    STOPPING = "Stopping"
    """Its pods, or the old pods of one `task`, have yet to stop."""
    STUCK_TERMINATING = "StuckTerminating"
    """A pod outlasts its grace period, on its `node` or else behind a finalizer. `pod`"""
    GATHERING = "Gathering"
    """It restarts in place, once every pod has ended its old processes."""
    SHRUNK = "Shrunk"
    """An elastic job runs with `gangSize` pods, and waits for more, up to `limit`."""
    HELD = "Held"
    """It has no retry left, and keeps its pods for a restart until `status.hold` ends. `timeout`"""
    BACKOFF = "Backoff"
    """It pauses after repeated quick failures. `timeout`"""


ROUTINE = (
    WaitReason.UPLOAD_MISSING,
    WaitReason.CREATING,
    WaitReason.PLACING,
    WaitReason.STARTING,
    WaitReason.STOPPING,
    WaitReason.GATHERING,
)
"""The reasons that every job passes through. They are news only if they last."""


class SchedulerMessage(Model, frozen=True):
    """A scheduler's words on a pod. Only kube-scheduler's give the other fields."""

    message: Annotated[str, doc("As the scheduler said it.")]
    brief: Annotated[str, doc("Its objections alone, for people.")] = ""
    insufficient: Annotated[tuple[str, ...], doc("The resources that nodes are short of.")] = ()
    rules: Annotated[
        tuple[str, ...],
        doc("What else rules nodes out: NodeAffinity, Taint, Volume, VolumeElsewhere or Claim."),
    ] = ()
    hopeless: Annotated[bool, doc("Whether no node would do, even without its pods.")] = False


class Waiting(Model, frozen=True):
    reason: Annotated[str, doc("One word for programs. It says which other fields are set.")]
    kind: Annotated[str, doc("The kind of the object that is waited for.")] = ""
    name: Annotated[str, doc("Its name.")] = ""
    key: Annotated[str, doc("The key that it lacks.")] = ""
    owner: Annotated[str, doc("Whose it is, as Kind/name.")] = ""
    refused: Annotated[str, doc("What a quota refused, as Kind/name.")] = ""
    limits: Annotated[str, doc("The quota's limits that it would pass.")] = ""
    system: Annotated[str, doc("The scheduler or admission system that is waited for.")] = ""
    queue: Annotated[str, doc("That system's queue.")] = ""
    gang_size: Annotated[int, doc("How many pods must be placed together.")] = 0
    pod: Annotated[str, doc("One of the pods that wait.")] = ""
    pod_reason: Annotated[str, doc("The kubelet's reason for that pod.")] = ""
    node: Annotated[str, doc("That pod's node.")] = ""
    task: Annotated[str, doc("The task that waits.")] = ""
    awaited: Annotated[tuple[str, ...], doc("What it waits for.")] = ()
    iteration: Annotated[str, doc("Whether it waits for any of them, or for all.")] = ""
    condition: Annotated[str, doc("What they must be, such as Ready or Succeeded.")] = ""
    timeout: Annotated[str, doc("How long the wait is in all.")] = ""
    limit: Annotated[int, doc("How many jobs may have pods at once, or a job's full size.")] = 0
    incident: Annotated[Cause | None, doc("What a delayed policy will act on.")] = None
    scheduler: Annotated[SchedulerMessage | None, doc("Why no node was found.")] = None
    detail: Annotated[str, doc("The words of whoever objects, for people.")] = ""
