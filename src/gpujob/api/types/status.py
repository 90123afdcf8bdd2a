"""A job's status: what became of it. The controller remembers nothing that matters but this."""

from datetime import datetime
from enum import StrEnum
from typing import Annotated, Literal

from gpujob.api.model import Model, doc
from gpujob.api.reasons.cause import Cause, CauseReason
from gpujob.api.reasons.stacks import Hang
from gpujob.api.reasons.waiting import Waiting
from gpujob.api.types.devices import ClaimedDevices
from gpujob.api.types.gpu_seconds import GpuSeconds
from gpujob.api.types.outputs import AwaitedOutputs
from gpujob.api.types.recovery import Hold, InPlace
from gpujob.api.types.spares import Assignment, Spares
from gpujob.api.units import parse_indexes

SUSPENDED = CauseReason.SUSPENDED
"""The `reason` of a job that is aborted by `spec.suspend`, and not by a policy or a request."""

CAN_NOTIFY = "CanNotify"
"""A condition that is there, and False, only while `spec.notify` names no destination."""

# Values of `Failure.diagnosis`. `api.reasons.diagnoses` has those that logs show.
NODE_PRESSURE = "NodePressure"
NEVER_STARTED = "NeverStarted"


class Phase(StrEnum):
    PENDING = "Pending"
    RUNNING = "Running"
    RESTARTING = "Restarting"
    HELD = "Held"
    ABORTING = "Aborting"
    ABORTED = "Aborted"
    TERMINATING = "Terminating"
    TERMINATED = "Terminated"
    COMPLETING = "Completing"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"

    @property
    def is_active(self) -> bool:
        """Whether the job wants pods."""
        return self in (Phase.PENDING, Phase.RUNNING, Phase.RESTARTING)

    @property
    def keeps_pods(self) -> bool:
        """Whether the job wants pods, or holds on to those that it has."""
        return self.is_active or self is Phase.HELD

    @property
    def is_final(self) -> bool:
        return self in (Phase.SUCCEEDED, Phase.FAILED, Phase.TERMINATED)


class Condition(Model, frozen=True):
    type: Annotated[str, doc("What the condition is about.")]
    status: Annotated[Literal["True", "False", "Unknown"], doc("Whether it holds.")]
    reason: Annotated[str, doc("Why, in one word for programs.")]
    message: Annotated[str, doc("Why, for people.")] = ""
    last_transition_time: Annotated[datetime | None, doc("When the status last changed.")] = None


class TaskStatus(Model, frozen=True, omit_defaults=True):
    name: Annotated[str, doc("The task's name.")]
    replicas: Annotated[int, doc("How many pods the task had when last seen.")]
    pending: Annotated[int, doc("Pods that exist and have not started.")]
    running: Annotated[int, doc("Pods that are running.")]
    succeeded: Annotated[int, doc("Pods that have succeeded.")]
    failed: Annotated[int, doc("Pods that have failed and were not replaced.")]
    succeeded_indexes: Annotated[str, doc("Which have succeeded, as ranges such as 0-6,9.")] = ""
    failed_indexes: Annotated[str, doc("Which have failed and were not replaced.")] = ""
    created_indexes: Annotated[
        str, doc("Which were created in this attempt. One that then vanishes was disrupted.")
    ] = ""
    replacing_indexes: Annotated[str, doc("Which are being deleted, to be created again.")] = ""
    completion_handled: Annotated[bool, doc("Whether TaskCompleted has been acted on.")] = False

    @property
    def ended_indexes(self) -> set[int]:
        """The indexes that have a result."""
        return parse_indexes(f"{self.succeeded_indexes},{self.failed_indexes}")


class Failure(Model, frozen=True):
    """The first cause of one incident."""

    attempt: Annotated[int, doc("The attempt that it happened in.")]
    reason: Annotated[str, doc("Such as Error, OOMKilled, Evicted, Preempted or NodeLost.")]
    time: Annotated[datetime, doc("When it happened.")]
    pod: Annotated[str, doc("The pod that it happened to.")] = ""
    node: Annotated[str, doc("The pod's node.")] = ""
    exit_code: Annotated[int | None, doc("The exit code of the container that failed first.")] = (
        None
    )
    message: Annotated[str, doc("The container's last log lines, or the cluster's words.")] = ""
    rank: Annotated[int | None, doc("The PyTorch rank of the process that failed.")] = None
    exception: Annotated[str, doc("The exception that began it, if the log shows one.")] = ""
    tied_with: Annotated[
        tuple[str, ...], doc("Some pods that failed in the same second, and may have been first.")
    ] = ()
    diagnosis: Annotated[
        str, doc("A known fault: GpuOutOfMemory, GpuFault, NodePressure or NeverStarted.")
    ] = ""
    memory_asked: Annotated[str, doc("With GpuOutOfMemory, the size that did not fit.")] = ""
    hang: Annotated[Hang | None, doc("With Stalled, where the ranks were, if they could say.")] = (
        None
    )
    signal: Annotated[str, doc("The signal that killed the process, such as SIGKILL.")] = ""
    task: Annotated[str, doc("The pod's task, if it held a rank other than its name's.")] = ""
    index: Annotated[int | None, doc("Likewise, the index that it held.")] = None


class Attempt(Model, frozen=True):
    """An attempt that another has followed."""

    attempt: Annotated[int, doc("Its number.")]
    start_time: Annotated[datetime, doc("When it began to wait for its pods.")]
    end_time: Annotated[datetime, doc("When it ended.")]
    reason: Annotated[str, doc("What ended it, such as PodFailed, PodEvicted or Suspended.")]
    running_time: Annotated[datetime | None, doc("When it began to run, if it did.")] = None
    held_time: Annotated[
        datetime | None, doc("When it failed, if its pods were then held until endTime.")
    ] = None
    snapshot: Annotated[str, doc("The digest of the code that it ran.")] = ""


class Timer(Model, frozen=True):
    """A deadline that runs for as long as its cause holds."""

    cause: Annotated[
        str, doc("A policy's event, or CannotStart, SlowPull, FirstCause or Stopping.")
    ]
    deadline: Annotated[datetime, doc("When the controller acts.")]
    task: Annotated[str, doc("The task that it concerns.")] = ""
    indexes: Annotated[str, doc("The pods that it concerns, if not the whole task.")] = ""


class SweepProgress(Model, frozen=True):
    sweep: Annotated[str, doc("The sweep's name.")]
    done: Annotated[str, doc("Which of its jobs have met the condition, as ranges of numbers.")]


class RestartBackoff(Model, frozen=True):
    failures: Annotated[int, doc("Quick failures in a row.")]
    until: Annotated[datetime | None, doc("No pod is created before this time.")] = None


class GivenBack(Model, frozen=True):
    count: Annotated[int, doc("How often in a row the gang has given its pods back.")]
    retry_at: Annotated[datetime, doc("It makes no new ones before this time.")]


class Status(Model, frozen=True):
    phase: Annotated[Phase, doc("Where the job is in its life.")]
    attempt: Annotated[int, doc("Counts from 0, and grows whenever all ranks restart.")]
    retry_count: Annotated[int, doc("Restarts that the job's own failures caused.")]
    disruption_count: Annotated[int, doc("Restarts that the cluster caused.")]
    gpus: Annotated[int, doc("GPUs of all the job's pods together.", format="int64")]
    observed_generation: Annotated[
        int, doc("The generation of the spec that this status answers.", format="int64")
    ]
    reason: Annotated[str, doc("Why the job restarts or stopped, in one word for programs.")] = ""
    message: Annotated[str, doc("What cause and waiting say, in a sentence for people.")] = ""
    conditions: Annotated[
        tuple[Condition, ...],
        doc("Complete, Failed, Suspended and Finished work with kubectl wait.", keyed_by="type"),
    ] = ()
    start_time: Annotated[datetime | None, doc("When the job started or last resumed.")] = None
    running_time: Annotated[datetime | None, doc("When this attempt began to run.")] = None
    completion_time: Annotated[datetime | None, doc("When the job finished, in any way.")] = None
    tasks: Annotated[
        tuple[TaskStatus, ...], doc("Each task's pods, kept after they are gone.")
    ] = ()
    failures: Annotated[tuple[Failure, ...], doc("The latest incidents, newest last.")] = ()
    attempts: Annotated[tuple[Attempt, ...], doc("The latest earlier attempts, newest last.")] = ()
    seconds_run: Annotated[
        int | None, doc("How long all the attempts that have ended ran.", format="int64")
    ] = None
    gpu_seconds: Annotated[GpuSeconds | None, doc("GPU time that the job has held.")] = None
    scheduler: Annotated[
        str, doc("What places the pods together, as the controller's --gang names it.")
    ] = ""
    last_request_id: Annotated[str, doc("The id of the last spec.request that was handled.")] = ""

    revision: Annotated[
        str, doc("A hash of run, and the short form's image, command and gpus.")
    ] = ""
    first_attempt: Annotated[int, doc("The attempt with which this run began.")] = 0
    snapshot: Annotated[str, doc("The digest of the code that this attempt runs.")] = ""
    program: Annotated[
        str, doc("A hash of that, and of what else `gpujob restart` changes within a run.")
    ] = ""
    hold: Annotated[Hold | None, doc("The wait for new code, if this attempt was held.")] = None
    timers: Annotated[tuple[Timer, ...], doc("Deadlines that are running.")] = ()
    backoff: Annotated[RestartBackoff | None, doc("The wait after repeated quick failures.")] = None
    given_back: Annotated[
        GivenBack | None, doc("The wait after a gang was only partly placed.")
    ] = None
    avoided_nodes: Annotated[
        tuple[str, ...], doc("Nodes that were lost under the job, which new pods avoid.")
    ] = ()
    excluded_nodes: Annotated[
        tuple[str, ...], doc("Faulty nodes that the job's queue may not choose, until it resumes.")
    ] = ()
    provisioned_generation: Annotated[
        int, doc("The generation that the plugins' objects were last made for.", format="int64")
    ] = 0
    released: Annotated[bool, doc("Whether the finished job's plugin objects are gone.")] = False
    gpu_resources: Annotated[
        tuple[str, ...], doc("Resources of no known vendor that were counted as GPUs.")
    ] = ()
    claimed_devices: Annotated[
        tuple[ClaimedDevices, ...], doc("What the pods' device claims ask for.")
    ] = ()
    waiting: Annotated[Waiting | None, doc("Why the job waits. Absent when nothing does.")] = None
    cause: Annotated[Cause | None, doc("Why the job restarts or has stopped.")] = None
    predecessors_done: Annotated[
        tuple[str, ...], doc("The jobs and sweeps of spec.after that have met their condition.")
    ] = ()
    sweeps_in_progress: Annotated[
        tuple[SweepProgress, ...], doc("The sweeps of spec.after of which only some jobs have.")
    ] = ()
    inputs: Annotated[
        tuple[AwaitedOutputs, ...], doc("The outputs of the jobs and sweeps in predecessorsDone.")
    ] = ()
    has_turn: Annotated[bool, doc("Whether it counts against its concurrency group.")] = False
    in_place: Annotated[
        InPlace | None, doc("How the last restart in place stands, or why pods were replaced.")
    ] = None
    assignment: Annotated[
        Assignment | None,
        doc("This attempt's size and ranks, where they are not the spec's."),
    ] = None
    spares: Annotated[Spares | None, doc("The pods that wait to take over a rank.")] = None

    @property
    def restarts(self) -> int:
        return self.retry_count + self.disruption_count
