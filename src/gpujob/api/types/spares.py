"""What a job's status says of its spares, and of which pod holds which rank."""

from datetime import datetime
from enum import StrEnum
from typing import Annotated

from gpujob.api.model import Model, doc


class MovedRank(Model, frozen=True):
    task: Annotated[str, doc("The rank's task.")]
    index: Annotated[int, doc("Its index in that task.")]
    pod: Annotated[str, doc("The pod that holds it.")]


class Assignment(Model, frozen=True):
    size: Annotated[
        int | None, doc("How many pods this attempt has, if that is fewer than the spec's.")
    ] = None
    moved: Annotated[
        tuple[MovedRank, ...], doc("The ranks that a pod with another name holds.")
    ] = ()


class SpareFallback(StrEnum):
    """Why a job has no spares and does not shrink. A later release may store others."""

    NOT_IN_PLACE = "NotInPlace"
    QUEUE = "Queue"
    SCHEDULER = "Scheduler"
    PLUGIN = "Plugin"
    TIED_TO_POD = "TiedToPod"
    PROBE = "Probe"


class Spares(Model, frozen=True):
    running: Annotated[int, doc("Spare pods that hold their GPUs.")] = 0
    warm: Annotated[int, doc("Those that are ready to take over a rank.")] = 0
    since: Annotated[
        datetime | None, doc("Since when so many have run. gpuSeconds has the time before.")
    ] = None
    fallback: Annotated[
        str, doc("Why the job has no spares and does not shrink, in one word for programs.")
    ] = ""
    message: Annotated[str, doc("That, or why a spare is missing, in a sentence for people.")] = ""
