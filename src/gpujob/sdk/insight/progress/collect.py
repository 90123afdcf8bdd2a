"""Reads jobs' logs for their progress."""

import asyncio
import math
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from gpujob.api.facts import sweeps
from gpujob.api.facts.phases import first_attempt, has_run
from gpujob.api.job import Job
from gpujob.api.types.resource import GpuJob
from gpujob.api.types.status import Phase
from gpujob.kube import Client, Forbidden, KubeError
from gpujob.sdk.insight.progress.earlier import (
    Earlier,
    from_kept_ends,
    from_the_claim,
)
from gpujob.sdk.insight.progress.log_reader import LogReader
from gpujob.sdk.insight.progress.report import Progress
from gpujob.sdk.insight.progress.tracker import MOST_POINTS, NotFinite, Tracker
from gpujob.sdk.jobs import outcome
from gpujob.sdk.logs.attempts import Attempts
from gpujob.sdk.logs.lines import KEPT_LINES, Selection
from gpujob.sdk.logs.pods import LoggingContainer, LoggingPod, list_pods
from gpujob.sdk.warn import warn

_AT_ONCE = 8
_PREVIEW_LINES = 200
_PREVIEW_SECONDS = 2  # A progress bar can be one line from start to finish.
_MOST_PREVIEWS = 16
_REMEMBER_SECONDS = 600
_RETRY_SECONDS = 30  # Each try at a claim starts a pod.
_NO_NUMBERS = "Its log shows no step or metric."


class Reach(NamedTuple):
    """How much of a log to read, and to keep."""

    tail: int | None
    uses_claim: bool
    """Reading the claim takes a pod of its own, which a quick look does without."""
    is_remembered: bool
    """Whether the next read takes only what the log has gained, and not its last lines again."""
    points: int = MOST_POINTS

    @classmethod
    def of(cls, tail: int | None) -> "Reach":
        return cls(tail, tail is None or tail > _PREVIEW_LINES, tail is None or tail >= KEPT_LINES)


class _Log(NamedTuple):
    earlier: Earlier
    reader: LogReader | None
    """None if the rank has no pod."""
    retry_at: float = math.inf
    """When to start afresh, after a claim that could not be read."""


class ProgressReader:
    """Reads jobs' progress for one client, and remembers how far it has read each log.

    A log that nobody has asked about for ten minutes is forgotten.
    """

    def __init__(self, client: Client) -> None:
        self._client = client
        self._logs: dict[tuple[object, ...], tuple[_Log, float]] = {}  # With when it was last used.

    async def read(
        self,
        jobs: Sequence[GpuJob],
        pods: Mapping[str, list[LoggingPod]],
        rank: int | None,
        tail: int | Reach | None,
        on_part: Callable[[list[Progress]], object] | None = None,
    ) -> list[Progress]:
        """Each job's progress from rank 0's log or, if that has no numbers, from the last rank's.

        `pods` are by job UID. First, `on_part` gets what the very last lines say, for the jobs
        that answer quickly.
        """
        if rank is not None and jobs:
            Selection(ranks=[rank]).check(jobs)
        oldest = time.monotonic() - _REMEMBER_SECONDS
        self._logs = {key: entry for key, entry in self._logs.items() if entry[1] > oldest}
        turns = asyncio.Semaphore(_AT_ONCE)

        async def one(job: GpuJob, reach: Reach) -> Progress:
            async with turns:
                return await self._of_job(job, pods[job.uid], rank, reach)

        if on_part and jobs:
            last_lines = Reach.of(_PREVIEW_LINES)
            previews = [asyncio.create_task(one(job, last_lines)) for job in jobs[:_MOST_PREVIEWS]]
            try:
                await asyncio.wait(previews, timeout=_PREVIEW_SECONDS)
            finally:
                for preview in previews:
                    preview.cancel()
            seen = await asyncio.gather(*previews, return_exceptions=True)  # An error comes again.
            if found := [p for p in seen if isinstance(p, Progress) and p.pod]:
                on_part(found)
        reach = tail if isinstance(tail, Reach) else Reach.of(tail)
        return list(await asyncio.gather(*(one(job, reach) for job in jobs)))

    async def _of_job(
        self, job: GpuJob, pods: list[LoggingPod], rank: int | None, reach: Reach
    ) -> Progress:
        status = job.status
        known = partial(
            Progress,
            job.namespace,
            job.name,
            status.phase if status else None,
            sweeps.parameters(job),
            suspended=job.suspended,
        )
        if outcome.is_about_to_rerun(job):
            return known(note="It has not started.")
        note = "No pod of it is left to read." if has_run(job) else "It has not started."
        any_cut = False
        pods = [pod for pod in pods if pod.attempt >= first_attempt(job)]
        for each in dict.fromkeys([0, max(Job(job).replicas - 1, 0)] if rank is None else [rank]):
            pod, container = _holder(pods, each)
            try:
                earlier, reader, _ = await self._log(job, pods, each, reach)
                tracker = earlier.tracker
                if reader and container:
                    tracker = await reader.catch_up(self._client, job.namespace, container)
            except Forbidden:
                raise
            except KubeError as error:
                note = f"Cannot read the log of {pod.name if pod else job.name}: {error}"
                known = partial(known, read_failed=True)
                continue
            known = partial(known, read_failed=True) if earlier.trouble else known
            is_cut = earlier.is_cut or bool(reader and reader.is_cut)
            whose = pod.name if pod else earlier.pod
            so_far = known(whose, is_cut=is_cut, lacks_attempts=earlier.lacks_attempts)
            if found := _with_numbers(so_far, tracker, job):
                return found
            note, any_cut = _NO_NUMBERS if whose else note, any_cut or is_cut
        return known(note=note, is_cut=any_cut)

    async def _log(self, job: GpuJob, pods: list[LoggingPod], rank: int, reach: Reach) -> _Log:
        pod, container = _holder(pods, rank)
        place = (pod.uid, container.state.restarts) if pod and container else job.resource_version
        known = self._logs.get(key := (job.uid, rank, place, reach))
        if known and time.monotonic() < known[0].retry_at:
            log = known[0]
        else:
            earlier = await self._earlier(job, pods, rank, reach, pod.uid if pod else "")
            log = _Log(earlier, None)
            if pod and container:
                attempts = Attempts(job, container.source, pod.is_supervised, pod.created)
                log = _Log(earlier, LogReader(earlier.tracker, attempts, reach.tail, earlier.seam))
            if earlier.trouble:
                log = log._replace(retry_at=time.monotonic() + _RETRY_SECONDS)
        if log.earlier.trouble:
            warn(log.earlier.trouble)
        if reach.is_remembered:
            self._logs[key] = (log, time.monotonic())
        return log

    async def _earlier(
        self, job: GpuJob, pods: list[LoggingPod], rank: int, reach: Reach, present_pod: str
    ) -> Earlier:
        whole = None
        if reach.uses_claim:
            whole = await from_the_claim(self._client, job, pods, rank, reach.tail, reach.points)
        if whole and not whole.trouble:
            return whole
        ends = await from_kept_ends(self._client, job, rank, present_pod, reach.points)
        return ends._replace(trouble=whole.trouble if whole else "")


async def find_not_finite(
    client: Client, job: GpuJob, known: list[LoggingPod] | None = None
) -> NotFinite | None:
    """Where the job's loss turned into NaN, if its log's last lines show that it has."""
    with suppress(KubeError):
        pods = {job.uid: await list_pods(client, job) if known is None else known}
        reader = ProgressReader(client)
        for tail in _PREVIEW_LINES, KEPT_LINES:
            (found,) = await reader.read([job], pods, None, tail)
            if not (found.not_finite and found.is_cut):
                break
        return found.not_finite
    return None


def _holder(
    pods: list[LoggingPod], rank: int
) -> tuple[LoggingPod, LoggingContainer] | tuple[None, None]:
    """The pod that holds a rank, and its main container."""
    mains = ((pod, c) for pod in pods for c in pod.containers if not c.source.container)
    return next((main for main in mains if main[1].source.rank == rank), (None, None))


def _with_numbers(progress: Progress, tracker: Tracker, job: GpuJob) -> Progress | None:
    """The progress with the tracker's numbers, or None if it has none."""
    position = tracker.position
    if not (curves := tracker.curves()) and position.step is None and position.epoch is None:
        return None
    is_current = job.status and tracker.read_in == job.status.attempt
    is_running = is_current and progress.phase is Phase.RUNNING
    return replace(
        progress,
        earlier_attempt=None if is_current else tracker.read_in,
        step=position.step,
        total=position.total,
        epoch=position.epoch,
        epochs=position.epochs,
        counts_one_epoch=position.counts_one_epoch,
        seconds_left=position.seconds_left() if is_running else None,
        metrics=curves,
        not_finite=tracker.not_finite(),
    )
