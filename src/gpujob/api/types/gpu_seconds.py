"""The part of a job's status that says where its GPU time went."""

from datetime import datetime
from typing import Annotated

from gpujob.api.model import Model, doc


def _int64(text: str) -> object:
    return doc(text, format="int64")


class EndedAttempt(Model, frozen=True):
    attempt: Annotated[int, doc("Its number.")]
    run: Annotated[int, doc("The first attempt of its run.")]
    start_time: Annotated[datetime, doc("When it began to wait for its pods.")]
    end_time: Annotated[datetime, doc("Until when its time was counted.")]
    gpus: Annotated[int, doc("How many GPUs its ranks held together.")]
    seconds: Annotated[int, _int64("The GPU-seconds that they held.")]
    follows_fault: Annotated[bool, doc("Whether a fault ended the attempt before it.")] = False
    is_fault: Annotated[bool, doc("Whether a fault ended it.")] = False
    stall_seconds: Annotated[int, _int64("The stallTimeout, if that ended it.")] = 0


class Furthest(Model, frozen=True):
    run: Annotated[int, doc("The first attempt of the run that got there.")]
    step: Annotated[int, _int64("The step, counted through all epochs.")]
    total: Annotated[int, _int64("The total that the log showed beside it, or 0.")] = 0


class GpuSeconds(Model, frozen=True):
    total: Annotated[int, _int64("Held by pods that have ended. What no part has is unknown.")]
    lost: Annotated[int, _int64("The sum of repeated, recovery and hangs.")]
    undecided: Annotated[int, _int64("The part of the attempt that is going on.")] = 0
    spare: Annotated[int, _int64("The part held by spares that had no rank.")] = 0
    held: Annotated[int, _int64("The part for which a failed attempt's pods were held.")] = 0
    startup: Annotated[int, _int64("The part before a first step, unless after a fault.")] = 0
    useful: Annotated[int, _int64("The part spent on steps that had not been done before.")] = 0
    repeated: Annotated[int, _int64("The part spent on steps that were done twice.")] = 0
    recovery: Annotated[int, _int64("The part between a fault and the next step.")] = 0
    hangs: Annotated[int, _int64("The part between the last step and a stall.")] = 0
    stepless: Annotated[
        int, _int64("The part of attempts that failed before any had logged a step.")
    ] = 0
    furthest: Annotated[Furthest | None, doc("The furthest step so far.")] = None
    counted_until: Annotated[datetime | None, doc("When the last attempt or hold ended.")] = None
    unsplit: Annotated[
        tuple[EndedAttempt, ...], doc("Attempts whose logs have yet to be read for their steps.")
    ] = ()
