"""A whole GpuJob, as it is stored."""

from datetime import datetime
from typing import Annotated

from msgspec import field

from gpujob.api.model import Model, doc
from gpujob.api.names import API_VERSION, KIND
from gpujob.api.reasons.cause import CauseReason
from gpujob.api.types.spec import Spec
from gpujob.api.types.status import SUSPENDED, Phase, Status

_SUSPENSIONS = (SUSPENDED, CauseReason.IDLE)
_SUSPENDED_NAMES = {Phase.ABORTING: "Suspending", Phase.ABORTED: "Suspended"}


class OwnerReference(Model, frozen=True):
    api_version: str
    kind: str
    name: str
    uid: str
    controller: bool = False
    block_owner_deletion: bool = False


class Metadata(Model, frozen=True):
    name: str = ""
    generate_name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    labels: dict[str, str] = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)
    finalizers: tuple[str, ...] = ()
    owner_references: tuple[OwnerReference, ...] = ()


class Identified:
    """Gives an object with `metadata` what the runtime asks of a record."""

    __slots__ = ()
    metadata: Metadata

    @property
    def namespace(self) -> str:
        return self.metadata.namespace

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def uid(self) -> str:
        return self.metadata.uid

    @property
    def resource_version(self) -> str:
        return self.metadata.resource_version


class GpuJob(Model, Identified, frozen=True, kw_only=True):
    """A GPU or distributed training job: its pods start, restart and finish together."""

    # Factories, because a field that equals a plain default would be left out when encoding.
    api_version: str = field(default_factory=lambda: API_VERSION)
    kind: str = field(default_factory=lambda: KIND)
    metadata: Metadata
    spec: Annotated[Spec, doc("What to run: either the short form or tasks.")]
    status: Annotated[Status | None, doc("What became of the job.")] = None

    @property
    def suspended(self) -> bool:
        """Whether `spec.suspend` or `spec.idleTimeout` is why it is Aborting or Aborted."""
        status = self.status
        return bool(status and status.phase in _SUSPENDED_NAMES and status.reason in _SUSPENSIONS)

    def __repr__(self) -> str:
        name = "/".join(filter(None, [self.namespace, self.name or self.metadata.generate_name]))
        phase = f" {phase_name(self.status.phase, self.suspended)}," if self.status else ""
        pods = self.spec.total_replicas
        return f"<GpuJob {name}:{phase} {pods} pod{'' if pods == 1 else 's'}>"


def phase_name(phase: Phase, suspended: bool) -> str:
    """The phase as people read it. The stored one calls a suspension Aborted, as Volcano does."""
    return _SUSPENDED_NAMES.get(phase, phase) if suspended else phase
