"""Restarting in place: what a user asks for, what status says of it, and what a pod is told."""

from datetime import datetime, timedelta
from enum import StrEnum
from typing import Annotated, Literal

import msgspec

from gpujob.api.model import Duration, Model, doc
from gpujob.api.units import parse_duration

_Module = Annotated[
    str, doc("A module's dotted name.", pattern=r"^[A-Za-z_]\w*(\.[A-Za-z_]\w*)*$", maxLength=253)
]


class Recovery(Model, frozen=True):
    mode: Annotated[
        Literal["Recreate", "InPlace"],
        doc("Whether a restart replaces the pods (the default), or only their processes."),
    ] = "Recreate"
    preload: Annotated[
        tuple[_Module, ...] | None,
        doc(
            "With InPlace, the Python modules that a warm standby imports ahead. By default torch "
            "under the pytorch plugin. An empty list means no standby.",
            maxItems=64,
        ),
    ] = None
    peer_timeout: Annotated[
        Duration | None,
        doc(
            "With InPlace, how long a pod may be out of its peers' reach before it counts as lost. "
            "At least 1s, and 10s by default."
        ),
    ] = None
    spares: Annotated[
        int,
        doc(
            "With InPlace, how many further pods wait, warm, to take over a lost rank.",
            minimum=0,
            maximum=256,
        ),
    ] = 0
    min_replicas: Annotated[
        int | None,
        doc("With InPlace, the job may go on with this few pods, and grows back.", minimum=1),
    ] = None
    hold_on_failure: Annotated[
        Duration | None,
        doc("With InPlace, how long the pods are kept for new code when no retry is left."),
    ] = None

    @property
    def hold(self) -> timedelta:
        return parse_duration(self.hold_on_failure or "0")

    @property
    def peer_seconds(self) -> float:
        return parse_duration(self.peer_timeout or "10s").total_seconds()


class Fallback(StrEnum):
    """Why pods are replaced in spite of `mode: InPlace`. A later release may store others."""

    NO_COMMAND = "NoCommand"
    SEVERAL_CONTAINERS = "SeveralContainers"
    RESTART_POLICY = "RestartPolicy"
    NOT_ONE_GANG = "NotOneGang"
    NO_PYTHON = "NoPython"
    SCHEDULER = "Scheduler"
    SPEC_CHANGED = "SpecChanged"
    CONTAINER_ENDED = "ContainerEnded"
    SUSPECT_NODE = "SuspectNode"
    NO_ANSWER = "NoAnswer"
    UNREACHABLE = "Unreachable"
    FORBIDDEN = "Forbidden"
    STALLED_AT_START = "StalledAtStart"
    STUCK_PROCESS = "StuckProcess"


CUT_OFF = (Fallback.UNREACHABLE, Fallback.FORBIDDEN)
"""The fallbacks that hold for every restart, until a hub says that all pods have reached it."""
LASTING_FALLBACKS = (Fallback.NO_PYTHON, *CUT_OFF)


class ElectedHub(Model, frozen=True):
    pod: Annotated[str, doc("Its name.")]
    uid: Annotated[str, doc("Its UID.")]
    address: Annotated[str, doc("Its IP address.")]


class InPlace(Model, frozen=True):
    gathering: Annotated[
        bool, doc("Whether this attempt keeps earlier pods, and its ranks have yet to begin.")
    ] = False
    fallback: Annotated[
        str, doc("Why pods were or will be replaced all the same, in one word for programs.")
    ] = ""
    pod: Annotated[str, doc("The pod that was replaced, if the others stayed.")] = ""
    message: Annotated[str, doc("What fallback says, in a sentence for people.")] = ""
    hub: Annotated[
        ElectedHub | None,
        doc("The pod that the others report to, once the first pod has been lost."),
    ] = None
    lost: Annotated[
        tuple[str, ...], doc("The UIDs of pods that their peers have lost, until they are deleted.")
    ] = ()


class Hold(Model, frozen=True):
    since: Annotated[datetime, doc("When the attempt failed.")]
    until: Annotated[datetime, doc("When the job fails, unless it is restarted.")]
    gpus: Annotated[int, doc("How many GPUs the held pods have.", format="int64")] = 0


class Order(msgspec.Struct, frozen=True, gc=False):
    """What a pod's supervisor is to do. `inpod.supervisor.protocol` has the steps."""

    attempt: int
    step: str
    gather: tuple[tuple[str, int], ...] = ()
    """Each task's size, if the attempt may begin only once all those pods are ready for it."""
    grace: int = 0
    """How long an earlier attempt's command has between SIGTERM and SIGKILL."""
    since: datetime | None = None
    """When the pod joined this attempt, unless it was made for it."""
    pod_hash: str = msgspec.field(default="", name="shape")
    """A hash of what the pod was made from, but for the job's size and attempt."""
    repeats: int = 0
    """How often it was given again, for a kubelet that may have missed it."""
    version: int = 1
    """The `protocol.VERSION` of the pod's supervisor. The first did not store it."""
    hub: ElectedHub | None = None
    """The pod to report to, unless that is the job's first, which a Service finds."""
    peer_timeout: float = 0
    """In seconds. It is how long a lease lasts."""
    place: tuple[str, int] | None = None
    """The task and index that the pod holds in this attempt. None means its launch's."""
    snapshot: str = ""
    """The digest of the code to run."""
    setup_run: int = 0
    program: str = ""
    """`Job.program`: a hash that changes with the snapshot, `setup_run` and the command."""
