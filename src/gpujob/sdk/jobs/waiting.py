"""Waits for any number of jobs to reach a phase."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import suppress

from gpujob.api.types.resource import GpuJob
from gpujob.api.types.status import Phase
from gpujob.kube import Client
from gpujob.sdk.errors import JobError, JobFailed, WaitTimeout
from gpujob.sdk.jobs import outcome, reading
from gpujob.sdk.jobs.reading import Target
from gpujob.sdk.streams import Merger
from gpujob.sdk.text import printable

Ending = tuple[GpuJob, JobError | None]
"""A job as last seen, and why it is not in the phase, if it is not."""


async def wait_for_all(
    client: Client,
    jobs: Sequence[GpuJob],
    goal: str,
    timeout: float | None,
    *,
    on_version: Callable[[GpuJob], object] = lambda _: None,
    on_ending: Callable[[GpuJob, JobError | None], object] = lambda *_: None,
) -> list[Ending]:
    """`jobs` have just been read. `on_version` gets each version that leaves the wait open."""
    latest = {job.uid: job for job in jobs}
    endings: dict[str, Ending] = {}

    def end(job: GpuJob, error: JobError | None) -> None:
        endings[job.uid] = job, error
        on_ending(job, error)

    def see(job: GpuJob) -> None:
        latest[job.uid] = job
        if outcome.is_in(job, goal) or outcome.is_over(job):
            end(job, _shortfall(job, goal))
        else:
            on_version(job)

    for job in list(latest.values()):
        see(job)
    watches = _watches(client, [job for job in latest.values() if job.uid not in endings])
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout), Merger(*watches) as news:
            while len(endings) < len(latest):
                if (item := await anext(news)).uid in endings:
                    continue
                if isinstance(item, Target):
                    end(latest[item.uid], item.missing())
                else:
                    see(item)
    for job in latest.values():
        if job.uid not in endings:
            end(job, WaitTimeout(printable(f"timed out; {job.name} is {outcome.state(job)}")))
    return [endings[job.uid] for job in jobs]


def _watches(client: Client, jobs: Sequence[GpuJob]) -> list[AsyncGenerator[GpuJob | Target]]:
    return [reading.changes(client, batch) for batch in reading.batches(jobs)]


def _shortfall(job: GpuJob, goal: str) -> JobError | None:
    if outcome.is_in(job, goal):
        return None
    if outcome.current_phase(job) is not Phase.SUCCEEDED:
        return JobFailed(job)
    if goal in (Phase.PENDING, Phase.RUNNING):  # It has been both.
        return None
    return JobError(f"{job.name} has succeeded, and will not be {goal}")
