"""`spec.stop`: how ranks are warned of a planned stop."""

import math
from typing import Annotated, Literal

from gpujob.api.model import Duration, Model, doc
from gpujob.api.reasons.cause import CauseReason
from gpujob.api.units import parse_duration

NOTHING_TO_SAVE = (CauseReason.POD_FAILED, CauseReason.STALLED)
"""The causes after which the other ranks have nothing sound to save."""


class Stop(Model, frozen=True):
    signal: Annotated[
        Literal["SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2"],
        doc("What every rank gets, past its launcher. SIGTERM by default."),
    ] = "SIGTERM"
    grace_period: Annotated[
        Duration | None,
        doc("How long the ranks then have to save. By default the pod's own, or 30s."),
    ] = None

    @property
    def grace_seconds(self) -> int | None:
        if self.grace_period is None:
            return None
        return math.ceil(parse_duration(self.grace_period).total_seconds())
