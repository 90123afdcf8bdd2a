"""Reads jobs' logs for their progress."""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from gpujob.api.facts import sweeps
from gpujob.api.facts.kept_logs import KeptLog
from gpujob.api.reasons.cause import CauseReason
from gpujob.api.types.resource import GpuJob
from gpujob.api.types.status import Phase
from gpujob.kube import Client, Forbidden, KubeError
from gpujob.sdk.insight.findings import Result
from gpujob.sdk.insight.progress.log_reader import LogReader, read_whole
from gpujob.sdk.insight.progress.tracker import NotFinite, Point, Tracker
from gpujob.sdk.jobs import outcome
from gpujob.sdk.logs import kept
from gpujob.sdk.logs.attempts import Attempts
from gpujob.sdk.logs.lines import KEPT_LINES, Selection
from gpujob.sdk.logs.pods import Container, LoggingPod, list_pods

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
    epochs: int | None = None
    """The number of the last epoch."""
    not_finite: NotFinite | None = None
    lacks_attempts: tuple[int, ...] = ()
    """The earlier attempts of whose logs only the end was kept."""


class _Log(NamedTuple):
    reader: LogReader
    lacks_attempts: tuple[int, ...]


class ProgressReader:
    """Reads jobs' progress for one client, and remembers how far it has read each log.

    A log that nobody has asked about for ten minutes is forgotten.
    """

    def __init__(self, client: Client) -> None:
        self._client = client
        # By pod UID, restarts and tail: the reader, and when it was last used.
        self._readers: dict[tuple[str, int, int | None], tuple[_Log, float]] = {}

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
        current = [pod for pod in pods if pod.attempt >= _first_attempt(job)]
        for pod, container in _to_read(current, rank):
            try:
                reader, lacks = await self._log(job, pod, container, tail)
                tracker = await reader.catch_up(self._client, job.namespace, container)
            except Forbidden:
                raise
            except KubeError as error:
                note = f"Cannot read the log of {pod.name}: {error}"
                continue
            so_far = known(pod.name, is_cut=reader.is_cut, lacks_attempts=lacks)
            if found := _with_numbers(so_far, tracker, job):
                return found
            note, any_cut = _NO_NUMBERS, any_cut or reader.is_cut
        # Between two attempts there is no pod.
        tracker, logs = await self._earlier(job, rank or 0)
        whose = known(logs[-1].pod if logs else "", lacks_attempts=_cut_attempts(logs))
        return _with_numbers(whose, tracker, job) or known(
            note=_NO_NUMBERS if logs else note, is_cut=any_cut
        )

    async def _log(
        self, job: GpuJob, pod: LoggingPod, container: Container, tail: int | None
    ) -> _Log:
        key = (pod.uid, container.state.restarts, tail)
        if key in self._readers:
            log = self._readers[key][0]
        else:
            tracker, earlier = await self._earlier(job, container.source.rank, pod.uid)
            attempts = Attempts(job, container.source, pod.is_supervised, pod.created)
            log = _Log(LogReader(tracker, attempts, tail), _cut_attempts(earlier))
        if tail is None or tail >= KEPT_LINES:  # Otherwise the last lines are wanted, each time.
            self._readers[key] = (log, time.monotonic())
        return log

    async def _earlier(
        self, job: GpuJob, rank: int, but_for: str = ""
    ) -> tuple[Tracker, list[KeptLog]]:
        """What a rank printed in this run's earlier pods, and the logs that say so."""
        tracker, logs = Tracker(first := _first_attempt(job)), []
        with suppress(Forbidden):
            if job.status and first < job.status.attempt:
                logs = await kept.read(self._client, job)
        wanted = (log for log in logs if log.rank == rank and not log.container)
        logs = [log for log in wanted if log.attempt >= first and log.uid != but_for]
        for log in logs:
            attempts = Attempts(job, kept.source_of(job, log), log.is_supervised)
            read_whole(tracker, attempts, log.data)
        return tracker, logs


async def find_not_finite(client: Client, job: GpuJob) -> NotFinite | None:
    """Where the job's loss turned into NaN, if its log's last lines show that it has."""
    with suppress(KubeError):
        reader, pods = ProgressReader(client), {job.uid: await list_pods(client, job)}
        for tail in _PREVIEW_LINES, KEPT_LINES:
            (found,) = await reader.read([job], pods, None, tail)
            if not (found.not_finite and found.is_cut):
                break
        return found.not_finite
    return None


def _first_attempt(job: GpuJob) -> int:
    """The first attempt of this run, so that a replaced job's loss is not shown as the new one's.

    A status of an earlier release has only its attempts' reasons to tell by.
    """
    if not (status := job.status):
        return 0
    ends = (CauseReason.EDITED, CauseReason.PODS_SUCCEEDED)
    return max(
        [status.first_attempt, *(a.attempt + 1 for a in status.attempts if a.reason in ends)]
    )


def _cut_attempts(logs: list[KeptLog]) -> tuple[int, ...]:
    return tuple(log.attempt for log in logs if not log.is_whole)


def _to_read(pods: list[LoggingPod], rank: int | None) -> list[tuple[LoggingPod, Container]]:
    """The main containers of the rank that was asked for, or else of rank 0 and of the last."""
    mains = [(pod, c) for pod in pods for c in pod.containers if not c.source.container]
    last = max((container.source.rank for _, container in mains), default=0)
    ranks = dict.fromkeys([0, last] if rank is None else [rank])
    return [(pod, c) for wanted in ranks for pod, c in mains if c.source.rank == wanted]


def _with_numbers(progress: Progress, tracker: Tracker, job: GpuJob) -> Progress | None:
    """The progress with the tracker's numbers, or None if it has none."""
    position = tracker.position
    if not (curves := tracker.curves()) and position.step is None and position.epoch is None:
        return None
    is_current = job.status and tracker.read_in == job.status.attempt
    is_running = is_current and progress.phase is Phase.RUNNING
    return replace(
        progress,
        pod=progress.pod if is_current else f"{progress.pod} in attempt {tracker.read_in}",
        step=position.step,
        total=position.total,
        epoch=position.epoch,
        epochs=position.epochs,
        counts_one_epoch=position.counts_one_epoch,
        seconds_left=position.seconds_left() if is_running else None,
        metrics=curves,
        not_finite=tracker.not_finite(),
    )
