"""Follows a job that has just been restarted, without the old lines that its pods still hold."""

from collections.abc import Sequence

from gpujob import AsyncClient, GpuJob, LogLine
from gpujob.cli.following.attach import attach
from gpujob.cli.following.log_printer import LogPrinter


async def follow_next_attempt(client: AsyncClient, restarted: GpuJob) -> int:
    """Return the job's exit code. `restarted` still has the status from before the restart."""
    ended = restarted.status.attempt if restarted.status else -1

    class Printer(LogPrinter):
        def print_all(self, lines: Sequence[LogLine]) -> None:
            super().print_all([line for line in lines if line.source.attempt > ended])

    jobs = [await client.get(restarted)]
    return await attach(client, jobs, Printer(jobs, following=True))
