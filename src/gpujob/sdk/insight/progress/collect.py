"""Reads jobs' logs for their progress."""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial

import msgspec
from msgspec.structs import replace

from gpujob.api.facts import sweeps
from gpujob.api.reasons.cause import CauseReason
from gpujob.api.types.resource import GpuJob
from gpujob.api.types.status import Phase
from gpujob.kube import Client, Forbidden, KubeError
from gpujob.sdk.insight.findings import Result
from gpujob.sdk.insight.progress.log_reader import LogReader, read_whole
from gpujob.sdk.insight.progress.tracker import Point, Tracker
from gpujob.sdk.jobs import outcome
from gpujob.sdk.logs import kept
from gpujob.sdk.logs.lines import KEPT_LINES, Selection
from gpujob.sdk.logs.pods import Container, LoggingPod

_AT_ONCE = 8
_PREVIEW_LINES = 200
_PREVIEW_SECONDS = 2  # A progress bar can be one line from start to finish.
_MOST_PREVIEWS = 16
_REMEMBER_SECONDS = 600
_NO_NUMBERS = "Its log shows no step or metric."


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


class ProgressReader:
    """Reads jobs' progress for one client, and remembers how far it has read each log.

    A log that nobody has asked about for ten minutes is forgotten.
    """

    def __init__(self, client: Client) -> None:
        self._client = client
        # By pod UID, restarts and tail: the reader, and when it was last used.
        self._readers: dict[tuple[str, int, int | None], tuple[LogReader, float]] = {}

    async def read(
        self,
        jobs: Sequence[GpuJob],
        pods: Mapping[str, list[LoggingPod]],
        rank: int | None,
        tail: int | None,
        on_part: Callable[[list[Progress]], object] | None = None,
    ) -> list[Progress]:
        """Each job's progress from rank 0's log or, if that has no numbers, from the last rank's.

        `pods` are by job UID. First, `on_part` gets what the very last lines say, for the jobs
        that answer quickly.
        """
        if rank is not None and jobs:
            Selection(ranks=[rank]).check(jobs)
        oldest = time.monotonic() - _REMEMBER_SECONDS
        self._readers = {key: entry for key, entry in self._readers.items() if entry[1] > oldest}
        turns = asyncio.Semaphore(_AT_ONCE)

        async def one(job: GpuJob, lines: int | None) -> Progress:
            async with turns:
                return await self._of_job(job, pods[job.uid], rank, lines)

        if on_part and jobs:
            previews = [asyncio.create_task(one(j, _PREVIEW_LINES)) for j in jobs[:_MOST_PREVIEWS]]
            try:
                await asyncio.wait(previews, timeout=_PREVIEW_SECONDS)
            finally:
                for preview in previews:
                    preview.cancel()
            seen = await asyncio.gather(*previews, return_exceptions=True)  # An error comes again.
            if found := [p for p in seen if isinstance(p, Progress) and p.pod]:
                on_part(found)
        return list(await asyncio.gather(*(one(job, tail) for job in jobs)))

    async def _of_job(
        self, job: GpuJob, pods: list[LoggingPod], rank: int | None, tail: int | None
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
        has_run = status and status.running_time
        note, any_cut = "No pod of it is left to read." if has_run else "It has not started.", False
        first_attempt = _earliest_to_read(job)
        for pod, container in _to_read([p for p in pods if p.attempt >= first_attempt], rank):
            reader = self._reader(pod, container, tail)
            try:
                tracker = await reader.catch_up(self._client, job.namespace, container)
            except Forbidden:
                raise
            except KubeError as error:
                note = f"Cannot read the log of {pod.name}: {error}"
                continue
            if found := _with_numbers(known(pod.name, is_cut=reader.is_cut), tracker):
                is_running = found.phase is Phase.RUNNING
                return replace(found, seconds_left=tracker.seconds_left() if is_running else None)
            note, any_cut = _NO_NUMBERS, any_cut or reader.is_cut
        # A new attempt may be slow to print its first step, so the one before stands in.
        with suppress(Forbidden):
            is_later = status and first_attempt < status.attempt
            for log in await kept.read(self._client, job, first_attempt) if is_later else ():
                if log.rank == (rank or 0):
                    whose = known(f"{log.pod} in attempt {log.attempt}")
                    if found := _with_numbers(whose, read_whole(log.data)):
                        return found
                    note = _NO_NUMBERS
        return known(note=note, is_cut=any_cut)

    def _reader(self, pod: LoggingPod, container: Container, tail: int | None) -> LogReader:
        if tail is not None and tail < KEPT_LINES:  # Only the last lines are wanted, each time.
            return LogReader(tail)
        key = (pod.uid, container.state.restarts, tail)
        reader = self._readers[key][0] if key in self._readers else LogReader(tail)
        self._readers[key] = (reader, time.monotonic())
        return reader


def _earliest_to_read(job: GpuJob) -> int:
    """The attempt before the latest if it surely ran the same spec, or else the latest.

    Otherwise the loss of a job that was replaced would show beside the new one's parameters.
    """
    if not (status := job.status):
        return 0
    if not (status.attempts and status.start_time):
        return status.attempt
    before = status.attempts[-1]
    is_same_run = before.start_time >= status.start_time and before.reason != CauseReason.EDITED
    return before.attempt if is_same_run else status.attempt


def _to_read(pods: list[LoggingPod], rank: int | None) -> list[tuple[LoggingPod, Container]]:
    """The main containers of the rank that was asked for, or else of rank 0 and of the last."""
    mains = [(pod, c) for pod in pods for c in pod.containers if not c.source.container]
    last = max((container.source.rank for _, container in mains), default=0)
    ranks = dict.fromkeys([0, last] if rank is None else [rank])
    return [(pod, c) for wanted in ranks for pod, c in mains if c.source.rank == wanted]


def _with_numbers(progress: Progress, tracker: Tracker) -> Progress | None:
    """The progress with the tracker's numbers, or None if it has none."""
    if not (curves := tracker.curves()) and tracker.step is None:
        return None
    return replace(
        progress,
        step=tracker.step,
        total=tracker.total,
        epoch=tracker.epoch,
        counts_one_epoch=tracker.counts_one_epoch,
        metrics=curves,
    )
