"""What a job does when something happens to it."""

from datetime import timedelta
from enum import StrEnum
from typing import Annotated, Literal

from gpujob.api.model import Duration, Model, doc
from gpujob.api.units import parse_duration


class Event(StrEnum):
    ANY = "*"
    POD_FAILED = "PodFailed"
    POD_EVICTED = "PodEvicted"
    POD_PENDING = "PodPending"
    TASK_COMPLETED = "TaskCompleted"
    TASK_FAILED = "TaskFailed"
    UNKNOWN = "Unknown"
    STALLED = "Stalled"
    JOB_UPDATED = "JobUpdated"  # Volcano accepts it and never raises it. So do we.


class Action(StrEnum):
    RESTART_JOB = "RestartJob"
    RESTART_TASK = "RestartTask"
    RESTART_PARTITION = "RestartPartition"
    RESTART_POD = "RestartPod"
    ABORT_JOB = "AbortJob"
    RESUME_JOB = "ResumeJob"
    TERMINATE_JOB = "TerminateJob"
    COMPLETE_JOB = "CompleteJob"
    IGNORE = "Ignore"

    @property
    def restarts(self) -> bool:
        return self.startswith("Restart")


class Policy(Model, frozen=True):
    """An action, and either the events or the exit code that call for it."""

    action: Annotated[Action, doc("What to do.")]
    event: Annotated[
        Event | None, doc("The event to act on. `*` is every event but TaskCompleted.")
    ] = None
    events: Annotated[tuple[Event, ...], doc("Further events to act on.", maxItems=16)] = ()
    exit_code: Annotated[
        int | None, doc("Act when any container of a pod fails with this exit code.")
    ] = None
    timeout: Annotated[
        Duration | None,
        doc("Act only if the cause still holds after this long. PodPending needs one."),
    ] = None

    @property
    def all_events(self) -> set[Event]:
        return {*self.events, self.event} if self.event else set(self.events)

    @property
    def delay(self) -> timedelta:
        return parse_duration(self.timeout or "0")


JobAction = Literal["RestartJob", "AbortJob", "ResumeJob", "TerminateJob", "CompleteJob"]


class Request(Model, frozen=True):
    """A one-off action on the whole job."""

    id: Annotated[
        str,
        doc(
            "Any text. The action is carried out once for each new id, which then appears in "
            "status.lastRequestId.",
            minLength=1,
            maxLength=253,
        ),
    ]
    action: Annotated[JobAction, doc("What to do.")]
