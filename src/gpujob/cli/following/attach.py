"""Follows jobs on the user's terminal until they are over. `run` and `logs -f` share it."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import aclosing
from typing import Any

import click

from gpujob import AsyncClient, Gap, GpuJob, JobEvent, LogLine
from gpujob.cli.following.log_printer import LogPrinter
from gpujob.cli.printing.terminal import PHASE_COLOURS, say, warn
from gpujob.sdk import Narrator, exit_code, is_over

Check = Callable[[list[GpuJob], float], None]
"""Gets the jobs that are not over and the seconds since any changed, and raises to give up."""

_TICK_SECONDS = 0.25


async def attach(
    client: AsyncClient,
    jobs: Sequence[GpuJob],
    printer: LogPrinter,
    check: Check | None = None,
    **filters: Any,
) -> int:
    """Print the jobs' lines and news until all are over.

    Returns the exit code of the first to fail, or 0. `filters` are those of `logs`.
    """
    items = client.logs_all(jobs, follow=True, redraws=printer.redraws, **filters)
    follower = _Follower(jobs, printer, check)

    async def show() -> None:
        async with aclosing(items):
            async for item in items:
                follower.show(item)

    showing = asyncio.create_task(show())
    try:
        while not showing.done():
            await asyncio.wait([showing], timeout=_TICK_SECONDS)
            follower.tick()
        showing.result()
    finally:
        showing.cancel()
        await asyncio.gather(showing, return_exceptions=True)
        printer.flush()
    return follower.exit_code


class _Follower:
    """Shows each item of `logs_all`, and keeps the exit code of the first job to fail."""

    def __init__(self, jobs: Sequence[GpuJob], printer: LogPrinter, check: Check | None) -> None:
        self.exit_code = 0
        self._printer = printer
        self._check = check
        self._clock = asyncio.get_running_loop().time
        self._narrators = {job.uid: Narrator(job, self._clock(), coloured) for job in jobs}
        self._last_change = self._clock()
        self._last_gap = ""

    def show(self, item: list[LogLine] | Gap | JobEvent) -> None:
        match item:
            case list():
                self._printer.print_all(item)
            case Gap():
                if item.reason != self._last_gap:  # An outage hits every rank alike.
                    self._printer.flush()
                    warn(item)
                self._last_gap = item.reason
            case JobEvent("Deleted", GpuJob() as job):
                self._printer.flush()
                say(f"{job.name} was deleted")
                self._end(job, 1)
            case JobEvent(_, GpuJob() as job):
                narrator = self._narrators[job.uid]
                is_old = job.resource_version == narrator.job.resource_version
                narrator.see(job, self._clock())
                self._last_change = max(self._last_change, narrator.changed_at)
                self._tell(narrator, can_wait=is_old and not is_over(job))
                if is_over(job):
                    self._end(job, exit_code(job))

    def tick(self) -> None:
        """Do what depends on time: redraw bars, print held lines, and tell of waits that last."""
        self._printer.tick()
        for narrator in self._narrators.values():
            self._tell(narrator, can_wait=True)
        if self._check and (jobs := [narrator.job for narrator in self._narrators.values()]):
            self._check(jobs, self._clock() - self._last_change)

    def _end(self, job: GpuJob, code: int) -> None:
        self.exit_code = self.exit_code or code
        del self._narrators[job.uid]

    def _tell(self, narrator: Narrator, *, can_wait: bool) -> None:
        """Print a job's changes of state, if it has any."""
        # With --fold, lines are held until the other ranks have printed theirs. News would flush
        # them unfolded, so it waits for a later tick if it can.
        if can_wait and self._printer.is_holding:
            return
        if news := narrator.news(self._clock()):
            self._printer.flush()
            say("\n".join(news))


def coloured(phase: str) -> str:
    return click.style(phase, fg=PHASE_COLOURS.get(phase, "yellow"), bold=True)


async def follow_next_attempt(client: AsyncClient, restarted: GpuJob) -> int:
    """Return the job's exit code. `restarted` still has the status from before the restart."""
    ended = restarted.status.attempt if restarted.status else -1

    class Printer(LogPrinter):
        def print_all(self, lines: Sequence[LogLine]) -> None:
            super().print_all([line for line in lines if line.source.attempt > ended])

    jobs = [await client.get(restarted)]
    return await attach(client, jobs, Printer(jobs, following=True))
