"""The numbers that a rank printed before its present pod's log begins."""

from contextlib import aclosing, suppress
from datetime import datetime
from typing import NamedTuple

from gpujob.api.facts.phases import first_attempt
from gpujob.api.types.resource import GpuJob
from gpujob.kube import Client, Forbidden, KubeError
from gpujob.sdk.errors import JobError
from gpujob.sdk.insight.progress.log_reader import read_whole
from gpujob.sdk.insight.progress.tracker import Tracker
from gpujob.sdk.logs import kept, whole
from gpujob.sdk.logs.attempts import Attempts
from gpujob.sdk.logs.cursor import EveryStateCursor
from gpujob.sdk.logs.lines import Selection
from gpujob.sdk.logs.pods import LoggingPod


class Earlier(NamedTuple):
    tracker: Tracker
    pod: str = ""
    """Whose log was read last."""
    lacks_attempts: tuple[int, ...] = ()
    seam: whole.Seam | None = None
    """Where the lines on the claim end, which include those of the present pod."""
    is_cut: bool = False
    trouble: str = ""
    """Why the claim could not be read."""


async def from_the_claim(
    client: Client, job: GpuJob, pods: list[LoggingPod], rank: int, tail: int | None, points: int
) -> Earlier | None:
    """Read the numbers from the rank's whole log on the claim.

    It gives None if the job keeps no such log, or the pod still has all of it.
    """
    try:
        if not await whole.is_needed(client, job, pods, Selection(ranks=[rank], tail=tail)):
            return None
        async with whole.open_logs(client, job) as logs:
            if not (files := [file for file in logs.files if file.source.rank == rank]):
                return None
            tracker, seam, count = Tracker(first_attempt(job), points), whole.Seam(), 0
            async with aclosing(logs.lines(files, tail=tail, cursor=EveryStateCursor)) as batches:
                async for lines in batches:
                    seam.note(lines)
                    count += len(lines)
                    for line in lines:
                        tracker.read(line.source.attempt, line.time, line.text)
            is_cut = tail is not None and count >= tail
            return Earlier(tracker, files[-1].source.pod, seam=seam, is_cut=is_cut)
    except (JobError, KubeError) as error:
        words = f"the curve of {job.name} may lack its start, as its claim cannot be read: {error}"
        return Earlier(Tracker(), trouble=words)


async def from_kept_ends(
    client: Client, job: GpuJob, rank: int, but_for: str, points: int
) -> Earlier:
    """Read the numbers from the ends of this run's logs that the controller has saved.

    `but_for` is the UID of the present pod, whose own log is read in any case.
    """
    tracker, logs = Tracker(first := first_attempt(job), points), []
    with suppress(Forbidden):
        if job.status and first < job.status.attempt:
            logs = await kept.read(client, job)
    wanted = (log for log in logs if log.rank == rank and not log.container)
    logs = [log for log in wanted if log.attempt >= first and log.uid != but_for]
    # A pod that restarts in place has one log, so each saved end of it overlaps the one before.
    read_until: dict[str, datetime | None] = {}
    for log in logs:
        attempts = Attempts(job, kept.source_of(job, log), log.is_supervised)
        read_until[log.uid] = read_whole(tracker, attempts, log.data, read_until.get(log.uid))
    lacking = tuple(log.attempt for log in logs if not log.is_whole)
    return Earlier(tracker, logs[-1].pod if logs else "", lacking)
