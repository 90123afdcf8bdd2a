"""As much of a pod as decisions read. A controller holds one of these for every pod."""

from datetime import datetime, timedelta
from typing import Literal

import msgspec

from gpujob.api.types.recovery import Order
from gpujob.api.types.resource import OwnerReference

PodPhase = Literal["Pending", "Running", "Succeeded", "Failed", "Unknown"]
PULL_ERRORS = ("ErrImagePull", "ImagePullBackOff")
STILL_CREATING = "ContainerCreating"


class PodReason(msgspec.Struct, frozen=True, gc=False):
    """Why a pod failed, was disrupted or waits, in Kubernetes' words."""

    reason: str
    message: str = ""
    time: datetime | None = None
    exit_codes: tuple[int, ...] = ()  # Of the containers that failed, earliest first.
    container: str = ""  # The earliest.
    diagnosis: str = ""


class Queued(msgspec.Struct, frozen=True, gc=False):
    """What the labels and annotations of an admission system say about one pod."""

    group: str = ""
    size: int = 0
    held: bool = False  # By the system's finalizer.
    last: bool = False  # Whether it tells the system that its group gets no more replacements.
    system: str = ""
    queue: str = ""
    role: str = ""  # Which of its group's shapes it has.
    pinned: bool = False  # Whether the system chooses its node, and the same for a replacement.


class Pod(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    namespace: str
    name: str
    uid: str
    resource_version: str = ""
    owner: OwnerReference | None = None

    task: str
    index: int
    attempt: int
    revision: str = ""
    spare: bool = False
    """Whether it waits to take over a rank. It then has no index."""

    phase: PodPhase = "Pending"
    ready: bool = False
    has_begun: bool = False  # Whether any container has run, and so its volumes are mounted.
    is_busy: bool = False  # Whether a container runs. The phase says Running for a while longer.
    node: str = ""
    address: str = ""  # Its IP address, kept only if it has a supervisor.
    restarts: int = 0  # Not those of native sidecars.
    created: datetime
    placed: datetime | None = None
    started: datetime | None = None
    running_since: datetime | None = None  # When the last of its containers started.
    ended: datetime | None = None

    failure: PodReason | None = None
    """Set as soon as a container has failed for good, though others may still be running."""
    last_crash: PodReason | None = None
    """The last exit of a container that is down, and that the kubelet will start again."""
    finished: tuple[str, ...] = ()
    """The containers that have exited with 0 for good, in a pod that has not succeeded."""
    disruption: PodReason | None = None
    """Set once the cluster means to end the pod, which it may yet decide against."""
    unplaced: PodReason | None = None
    waiting: PodReason | None = None
    """Why a container does not start, unless that is only the ordinary course of things."""

    deleted: datetime | None = None
    """When its deletion was asked for."""
    grace_seconds: int = 0
    has_finalizers: bool = False
    told_to_stop: bool = False

    grouped: bool = False
    """Whether it is in a group of Kubernetes' Workload API."""
    group: str = ""
    """The annotation `pod-group-name`, which a scheduler may have rewritten."""
    queued: Queued | None = None

    order: Order | None = None
    """What its supervisor was last told, if it has one."""
    awaits_order: bool = False
    """Whether only its command has failed, and its supervisor waits for an order."""
    last_attempt: int | None = None
    """The attempt that its container last ran, if that has ended and its supervisor has said."""
    gave_up: bool = False
    """Whether its supervisor exited after the command had failed, rather than being killed."""
    survivor: str = ""
    """A process in it that SIGKILL has not ended."""
    is_warm: bool = False
    """Whether it is a spare that is set up, has made its imports, and is in touch with the hub."""
    has_signed_off: bool = False
    """Whether its supervisor, on SIGTERM, has ended all processes. A kubelet says so later."""
    fenced: bool = False
    """Whether its peers have lost it, and its ranks have stopped for good."""

    def as_lost(self, since: datetime | None = None) -> "Pod":
        """The pod once its peers have given it up, which is a disruption."""
        lost = PodReason("NodeLost", "Its peers could not reach it for peerTimeout.", since)
        return msgspec.structs.replace(self, fenced=True, disruption=self.disruption or lost)

    def with_failed_command(self, failure: PodReason) -> "Pod":
        """The pod as it would look, had its container ended with the command."""
        return msgspec.structs.replace(
            self,
            phase="Failed",
            ready=False,
            is_busy=False,
            ended=failure.time,
            failure=failure,
            awaits_order=True,
        )

    @property
    def is_gated(self) -> bool:
        return self.unplaced is not None and self.unplaced.reason == "SchedulingGated"

    @property
    def is_refused(self) -> bool:
        """Whether a scheduler has looked for a node for it, in vain."""
        return self.unplaced is not None and not self.is_gated

    @property
    def is_starting(self) -> bool:
        """Whether it has a node, and says only that its containers are being created."""
        is_placed = self.phase == "Pending" and bool(self.node)
        return is_placed and not (self.has_begun or self.waiting or self.deleted)

    @property
    def is_cut_short(self) -> bool:
        """Whether it was deleted before it had ended. Its node's clock gets a minute's doubt."""
        if self.deleted is None:
            return False
        ended = self.ended if self.has_ended else None
        return not (ended and self.created <= ended < self.deleted - timedelta(minutes=1))

    @property
    def has_log(self) -> bool:
        """Whether a node has run any container, even one that now waits to run again."""
        has_run = self.has_begun or self.restarts > 0 or self.phase in ("Running", "Unknown")
        return has_run and bool(self.node)

    @property
    def has_ended(self) -> bool:
        return self.phase in ("Succeeded", "Failed")
