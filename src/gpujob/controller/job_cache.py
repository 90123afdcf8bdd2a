"""What the controller keeps about a job between passes. Losing it costs a few requests, no more."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta

from gpujob.api.job import Job
from gpujob.api.model import InvalidJob
from gpujob.api.reasons.waiting import LONGEST_RETRY, WaitReason
from gpujob.api.types.devices import ClaimedDevices
from gpujob.controller.idle_probe import IdleProbe
from gpujob.controller.log_probes import FailureLogs
from gpujob.controller.masking import SecretMask
from gpujob.controller.obstacles import Blocked, invalid_spec
from gpujob.controller.stall_probe import StallProbe
from gpujob.controller.start_probe import StartProbe
from gpujob.gang import ADMISSION_LABELS
from gpujob.lifecycle import Obstacle
from gpujob.manifests import JobManifests

_FIRST_RETRY = timedelta(seconds=0.5)
_SPARE_RETRY = timedelta(seconds=10)


@dataclass(slots=True)
class Probes:
    """What a job's passes have found out by requests of their own, such as reading logs."""

    stall: StallProbe = field(default_factory=StallProbe)
    idleness: IdleProbe = field(default_factory=IdleProbe)
    failure_logs: FailureLogs = field(default_factory=FailureLogs)
    starts: StartProbe = field(default_factory=StartProbe)
    secrets: SecretMask = field(default_factory=SecretMask)


@dataclass(slots=True)
class JobCache:
    """What is kept between passes. It is valid for one generation of one job."""

    uid: str
    generation: int
    labels: tuple[str | None, ...]  # Those that admission reads. They change within a generation.
    fixed_membership: bool
    servers: tuple[str, ...]
    is_valid: bool
    manifests: JobManifests | None
    """Dropped while the job needs no pods: it holds a copy of the job, and its host lists."""
    claimed: tuple[ClaimedDevices, ...] | None = None
    """What was last read in its device claims. The status may not have it yet."""
    unstored_since: datetime | None = None
    last_write: int | None = None
    """A hash of the status that was last sent, and of the version that came back."""
    provisioned_for: int | None = None  # The attempt for which the side objects were checked.
    repair_at: datetime | None = None  # When they are checked again, unless their sentinel shows.
    released: bool = False
    blocked: Blocked | None = None
    obstacle: Obstacle | None = None
    spare_obstacle: Obstacle | None = None
    probes: Probes | None = None
    """Dropped while they know nothing, as in most jobs: empty ones take almost a kilobyte."""
    _tries: int = 0

    @classmethod
    def of(cls, job: Job, earlier: "JobCache | None") -> "JobCache":
        """The earlier cache if it is for this generation of the job, and otherwise a new one."""
        stored = job.stored
        identity = (
            stored.uid,
            stored.metadata.generation,
            tuple(map(stored.metadata.labels.get, ADMISSION_LABELS)),
        )
        if earlier and (earlier.uid, earlier.generation, earlier.labels) == identity:
            return earlier
        manifests = JobManifests(job)
        job = manifests.job
        cache = cls(*identity, job.fixed_membership, job.servers, not manifests.mistakes, manifests)
        if mistakes := manifests.mistakes:
            cache.obstacle = Obstacle("mistake", invalid_spec(InvalidJob(*mistakes)).waiting)
        return cache

    def block(self, blocked: Blocked, now: datetime) -> None:
        """Remember why pods cannot be made, and when to try again."""
        is_upload = blocked.waiting.reason == WaitReason.UPLOAD_MISSING  # It is on its way.
        wait = min(
            _FIRST_RETRY / (8 if is_upload else 1) * (1 << min(self._tries, 10)), LONGEST_RETRY
        )
        retry_at = None if blocked.kind == "mistake" else now + wait
        self._tries += 1
        self.blocked = blocked
        self.obstacle = Obstacle(blocked.kind, blocked.waiting, retry_at)

    def block_spares(self, blocked: Blocked, now: datetime) -> None:
        """Remember why a spare cannot be made. There is no hurry to try again."""
        self.spare_obstacle = Obstacle(blocked.kind, blocked.waiting, now + _SPARE_RETRY)

    def unblock(self) -> None:
        self._tries = 0
        self.blocked = self.obstacle = None
