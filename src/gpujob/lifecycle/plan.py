"""What goes into a decision, and what comes out."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Literal, NamedTuple

from gpujob.api.pods.placement import Placement
from gpujob.api.pods.record import Pod
from gpujob.api.reasons.stacks import StackGroup
from gpujob.api.reasons.waiting import Waiting
from gpujob.api.types.recovery import Fallback, Order
from gpujob.api.types.resource import GpuJob
from gpujob.api.types.status import Status


class Slot(NamedTuple):
    """The place of one pod in a job."""

    task: str
    rank: int


@dataclass(frozen=True)
class Obstacle:
    """Why pods could not be made, last time that was tried.

    `passing` is an outage or a wait, `refusal` a quota or a clash that also keeps a gang from
    being whole, and `mistake` something that no retry can mend.
    """

    kind: Literal["passing", "refusal", "mistake"]
    waiting: Waiting
    retry_at: datetime | None = None


@dataclass(frozen=True)
class Supervisors:
    """What is known of a job that restarts in place. Reported failures are in the pods' records."""

    pod_hashes: Mapping[str, str] = field(default_factory=dict)
    """By task, the `Order.pod_hash` that a new pod would have."""
    begun: int | None = None
    """The latest attempt whose ranks are known to have begun."""
    is_current: bool = False
    """Whether the hub has confirmed `begun` since the pods were read."""
    listening_since: datetime | None = None
    """Since when the controller has tried to hear the hub, with no pause. None with no hub."""
    first_answer: datetime | None = None
    """When this controller first heard from the hub, whose `setup` was over by then."""
    joined: int | None = None
    """How many pods have reached the hub. 0 if the controller reaches only the hub's node."""
    obstacle: Fallback | None = None
    """Why the controller cannot hear the hub, if that is certain."""
    heard_member: str = ""
    """The UID of another pod that the controller is in touch with, which can take the hub over."""


@dataclass(frozen=True)
class Observed:
    """The state around a job that a decision reads. All of it can be read again after a restart."""

    pods: Collection[Pod] = ()
    """Those whose owner has the job's name, which include a deleted namesake's."""
    obstacle: Obstacle | None = None
    spare_obstacle: Obstacle | None = None
    """Why a spare could not be made. It holds no rank's pod back."""
    lost_nodes: Collection[str] = ()
    """Those of `suspect_nodes` that turned out not to be ready."""
    stalled: bool = False
    """Whether no running pod has logged or been seen to advance for `stallTimeout`."""
    stacks: Sequence[StackGroup] = ()
    """Where the ranks of a stalled job are."""
    has_stepped: bool = False
    """Whether one of them has made an optimizer step in this attempt."""
    idle: bool = False
    """Whether every pod has just said that it has been unused for `idleTimeout`."""
    log_tails: Mapping[str, str] = field(default_factory=dict)
    """By pod UID, more of a failed pod's log than its termination message holds."""
    missing_mounts: Mapping[str, Waiting] = field(default_factory=dict)
    """By task, what its pods that say FailedMount are waiting for."""
    predecessors: Mapping[str, GpuJob] = field(default_factory=dict)
    """By name, the jobs of `spec.after` that exist."""
    sweeps: Mapping[str, Sequence[GpuJob | None]] = field(default_factory=dict)
    """By name, the sweeps of `spec.after`: each of their jobs, or None if it does not exist."""
    cycle: tuple[str, ...] = ()
    """Jobs that wait for each other, this one first."""
    is_next: bool = False
    """Whether its concurrency group has a turn for it."""
    provisioned: bool = True
    """Whether the side objects are known to match this generation of the spec."""
    released: bool = True
    """Whether the side objects are known to be gone."""
    placement: Placement = field(default_factory=Placement)
    supervisors: Supervisors = field(default_factory=Supervisors)


@dataclass(frozen=True)
class Announcement:
    """A Kubernetes Event about the job."""

    type: Literal["Normal", "Warning"]
    reason: str
    message: str


@dataclass(frozen=True)
class Plan:
    """What to do, in the order of the fields. If the status must be stored first and cannot be,
    nothing else may be done."""

    status: Status | None = None
    """None if the stored one is still right."""
    store_within: timedelta = timedelta()
    """Zero means before anything else. Otherwise nothing here depends on the new status."""
    says_only_pending: bool = False
    """The status is a job's first, and no pod has started, so it may wait for a quieter moment."""
    events: tuple[Announcement, ...] = ()
    """To be posted when the status is stored, so that each is posted at most once."""

    delete: tuple[Pod, ...] = ()
    force_delete: tuple[Pod, ...] = ()
    stop: tuple[Pod, ...] = ()
    """Pods to keep for their logs, whose containers must end."""
    provision: bool = False
    create: tuple[Slot, ...] = ()
    orders: tuple[tuple[Pod, Order], ...] = ()
    """For supervisors. One to run an attempt also moves its pod into that attempt."""
    create_spares: tuple[str, ...] = ()
    """Their names."""
    release: bool = False
    delete_job: bool = False

    wake_at: datetime | None = None
