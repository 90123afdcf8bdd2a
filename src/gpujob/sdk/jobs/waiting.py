"""Waits for any number of jobs to reach a phase."""

import asyncio
from collections.abc import AsyncGenerator, Sequence

from gpujob.api.facts.phases import current_phase
from gpujob.api.printable import printable
from gpujob.api.types.resource import GpuJob
from gpujob.api.types.status import Phase
from gpujob.kube import Client
from gpujob.sdk.errors import JobError, JobFailed, WaitTimeout
from gpujob.sdk.jobs import outcome, reading
from gpujob.sdk.jobs.reading import JobEvent, Target
from gpujob.sdk.streams import Merger


async def wait_for(
    client: Client, jobs: Sequence[GpuJob], goal: str, timeout: float | None
) -> list[GpuJob]:
    """Wait for every job, and then return their last versions or raise the first one's error."""
    events = wait_for_all(client, jobs, goal, timeout)
    last = {event.job.uid: event async for event in events if event.job}
    for error in filter(None, (event.error for event in last.values())):
        raise error
    return [last[job.uid].job or job for job in jobs]


async def wait_for_all(
    client: Client, jobs: Sequence[GpuJob], goal: str, timeout: float | None
) -> AsyncGenerator[JobEvent]:
    """Yield Waiting for each version that leaves a wait open, and then Reached or Missed.

    `jobs` have just been read. The first events are one for each of them, in their order.
    """
    deadline = None if timeout is None else asyncio.get_running_loop().time() + timeout
    waiting: dict[str, GpuJob] = {}

    def see(job: GpuJob) -> JobEvent:
        if not (outcome.is_in(job, goal) or outcome.is_over(job)):
            waiting[job.uid] = job
            return JobEvent("Waiting", job)
        waiting.pop(job.uid, None)
        error = _shortfall(job, goal)
        return JobEvent("Missed" if error else "Reached", job, error)

    for job in {job.uid: job for job in jobs}.values():
        yield see(job)
    async with Merger(*_watches(client, list(waiting.values()))) as news:
        while waiting:
            try:
                async with asyncio.timeout_at(deadline):
                    item = await anext(news)
            except TimeoutError:
                break
            if item.uid not in waiting:
                continue
            if isinstance(item, Target):
                yield JobEvent("Missed", waiting.pop(item.uid), item.missing())
            else:
                yield see(item)
    for job in waiting.values():
        late = WaitTimeout(printable(f"timed out; {job.name} is {outcome.state(job)}"))
        yield JobEvent("Missed", job, late)


def _watches(client: Client, jobs: Sequence[GpuJob]) -> list[AsyncGenerator[GpuJob | Target]]:
    return [reading.changes(client, batch) for batch in reading.batches(jobs)]


def _shortfall(job: GpuJob, goal: str) -> JobError | None:
    """Why a job that has stopped has not reached the goal, or None if it has."""
    if outcome.is_in(job, goal):
        return None
    if current_phase(job) is not Phase.SUCCEEDED:
        return JobFailed(job)
    if goal in (Phase.PENDING, Phase.RUNNING):  # It has been both.
        return None
    return JobError(f"{job.name} has succeeded, and will not be {goal}")
