"""How a job stands with its scheduler. `gang` works it out, and `lifecycle` acts on it."""

from dataclasses import dataclass
from typing import Literal

from gpujob.api.pods.record import Pod
from gpujob.api.reasons.waiting import Waiting
from gpujob.api.types.status import Condition


@dataclass(frozen=True)
class Placement:
    """What the job's scheduler, or the lack of one, means for it now."""

    scheduler: str = ""
    conditions: tuple[Condition, ...] = ()
    condition_types: tuple[str, ...] = ()
    """A stored condition of one of these types goes, unless it is among `conditions`."""
    hold: Waiting | None = None
    """Why no pod may be created yet."""
    waiting: Waiting | None = None
    """Why the pods are not placed."""
    give_back: Literal["", "InTheWay", "PartlyPlaced"] = ""
    """Why the gang must give up the pods that it has."""
    stranded: tuple[Pod, ...] = ()
    """Pods that wait for a quorum that cannot be had, and are to be made again."""
    admission: str = ""
    """The admission system that the job goes through, such as Kueue."""
    places_anew: bool = False
    """Whether each attempt needs new pods, so that none can restart in place."""
