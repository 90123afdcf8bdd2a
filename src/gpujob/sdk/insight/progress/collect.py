"""Reads jobs' logs for their progress."""

import asyncio
import re
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing, suppress
from datetime import datetime

import msgspec

from gpujob.api.facts.progress_lines import LONGEST_LINE, read_line
from gpujob.api.names import PARAMETERS_ANNOTATION
from gpujob.api.types.resource import GpuJob
from gpujob.api.types.status import Phase
from gpujob.kube import Client, Forbidden, KubeError
from gpujob.sdk.insight.findings import Result
from gpujob.sdk.insight.progress.tracker import Point, Tracker
from gpujob.sdk.logs import kept
from gpujob.sdk.logs.cursor import UNSTAMPED
from gpujob.sdk.logs.lines import KEPT_LINES, Selection
from gpujob.sdk.logs.pods import LoggingPod, list_pods_of
from gpujob.sdk.text import printable

_AT_ONCE = 8
_GLANCE_LINES = 200
_GLANCE_SECONDS = 2  # A progress bar can be one line from start to finish.
_MOST_GLANCES = 16
_ENDING = re.compile(rb"([\r\n])")


class Progress(Result, frozen=True):
    """What a job's log says. Whatever it does not say is None or empty."""

    namespace: str
    name: str
    phase: Phase | None
    parameters: dict[str, str]
    """Its values in a sweep."""
    pod: str = ""
    """Whose log this is, and of which attempt if not the latest."""
    step: int | None = None
    total: int | None = None
    epoch: float | None = None
    counts_one_epoch: bool = False
    """Whether the step, the total and the time left are those of the epoch, as in Lightning."""
    seconds_left: int | None = None
    metrics: dict[str, tuple[Point, ...]] = msgspec.field(default_factory=dict)
    note: str = ""
    """Why there are no numbers."""
    suspended: bool = False
    is_cut: bool = False
    """Whether the log has as many lines as were asked for, so that earlier ones may be missing."""


async def read_progress(
    client: Client,
    jobs: Sequence[GpuJob],
    *,
    rank: int | None = None,
    tail: int | None = KEPT_LINES,
    on_glance: Callable[[list[Progress]], object] | None = None,
) -> list[Progress]:
    """From the last `tail` lines of rank 0's log or, if they have no numbers, of the last rank's.

    Before that, `on_glance` gets what the very last lines say, for the jobs that answer quickly.
    """
    if rank is not None and jobs:
        Selection(ranks=[rank]).check(jobs)
    pods = await list_pods_of(client, jobs)
    turns = asyncio.Semaphore(_AT_ONCE)

    async def one(job: GpuJob, lines: int | None) -> Progress:
        async with turns:
            return await _progress_of(client, job, pods[job.uid], rank, lines)

    if on_glance and jobs:
        glances = [asyncio.create_task(one(job, _GLANCE_LINES)) for job in jobs[:_MOST_GLANCES]]
        try:
            await asyncio.wait(glances, timeout=_GLANCE_SECONDS)
        finally:
            for glance in glances:
                glance.cancel()
        seen = await asyncio.gather(*glances, return_exceptions=True)  # Any error will come again.
        if found := [p for p in seen if isinstance(p, Progress) and p.pod]:
            on_glance(found)
    return list(await asyncio.gather(*(one(job, tail) for job in jobs)))


async def _progress_of(
    client: Client, job: GpuJob, pods: list[LoggingPod], rank: int | None, tail: int | None
) -> Progress:
    phase = job.status.phase if job.status else None
    known = (job.namespace, job.name, phase, _parameters(job))
    note = "No pod of it is left to read." if job.status and job.status.running_time else ""
    any_cut = False
    async with aclosing(_logs(client, job, pods, rank, tail)) as logs:
        async for pod, log, is_live in logs:
            tracker, count = Tracker(), 0
            try:
                async with aclosing(_lines(log)) as lines:
                    async for time, text, ends_line in lines:
                        count += ends_line
                        for reading in read_line(text):
                            tracker.add(time, reading)
            except Forbidden:
                raise
            except KubeError as error:
                note = f"Cannot read the log of {pod}: {error}"
                continue
            is_cut = is_live and tail is not None and count >= tail
            if (curves := tracker.curves()) or tracker.step is not None:
                left = tracker.seconds_left() if phase is Phase.RUNNING and is_live else None
                place = (tracker.step, tracker.total, tracker.epoch, tracker.counts_one_epoch)
                return Progress(
                    *known, pod, *place, left, curves, suspended=job.suspended, is_cut=is_cut
                )
            note, any_cut = "Its log shows no step or metric.", any_cut or is_cut
    note = note or "It has not started."
    return Progress(*known, note=note, suspended=job.suspended, is_cut=any_cut)


async def _logs(
    client: Client, job: GpuJob, pods: list[LoggingPod], rank: int | None, tail: int | None
) -> AsyncGenerator[tuple[str, AsyncGenerator[bytes], bool]]:
    """Each pod's name, its log, and whether it is of the latest attempt. The best first."""
    firsts = [pod.containers[0] for pod in pods if pod.containers]
    ranks = [rank] if rank is not None else [0, max((c.source.rank for c in firsts), default=0)]
    for c in (c for wanted in dict.fromkeys(ranks) for c in firsts if c.source.rank == wanted):
        log = client.logs(
            c.source.pod,
            namespace=job.namespace,
            container=c.name,
            timestamps=True,
            tail_lines=tail,
        )
        yield c.source.pod, log, True
    if job.status and job.status.attempt:  # The next attempt may be slow to print its first step.
        with suppress(Forbidden):
            copies = await kept.read(client, job, job.status.attempt - 1)
            for copy in (copy for copy in copies if copy.rank == ranks[0]):
                yield f"{copy.pod} in attempt {copy.attempt}", _once(copy.data), False


async def _once(data: bytes) -> AsyncGenerator[bytes]:
    yield data


def _parameters(job: GpuJob) -> dict[str, str]:
    with suppress(KeyError, msgspec.DecodeError):  # Anyone may edit an annotation.
        text = job.metadata.annotations[PARAMETERS_ANNOTATION]
        return msgspec.json.decode(text, type=dict[str, str])
    return {}


async def _lines(log: AsyncGenerator[bytes]) -> AsyncGenerator[tuple[datetime, str, bool]]:
    """Unlike `logs`, with every state of a progress bar, since those hold the metrics.

    The flag says whether a line feed follows.
    """
    time, rest, has_stamp = UNSTAMPED, b"", True
    async with aclosing(log):
        while chunk := await anext(log, b"\n" if rest else b""):
            *parts, rest = _ENDING.split(rest + chunk)
            rest = rest[: 8 * LONGEST_LINE]
            for piece, ending in zip(parts[::2], parts[1::2], strict=True):
                text = piece.decode(errors="replace")
                if has_stamp:
                    stamp, _, after = text.partition(" ")
                    with suppress(ValueError):
                        time, text = datetime.fromisoformat(stamp), after
                has_stamp = ending == b"\n"
                yield time, printable(text), has_stamp
