"""Follows jobs on the user's terminal until they are over. `run` and `logs -f` share it."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace

from gpujob.api.types.resource import GpuJob
from gpujob.cli.following.log_printer import LogPrinter
from gpujob.cli.following.narration import Narrator
from gpujob.cli.printing.terminal import say, warn
from gpujob.sdk.client import AsyncClient
from gpujob.sdk.errors import JobNotFound
from gpujob.sdk.jobs import outcome
from gpujob.sdk.logs import Gap, LogLine, Selection
from gpujob.sdk.logs.feeds import Feed, feeds
from gpujob.sdk.logs.following import follow_feed
from gpujob.sdk.streams import Merger

Check = Callable[[list[GpuJob], float], None]
"""Gets the jobs that are not over and the seconds since any changed, and raises to give up."""


@dataclass(frozen=True)
class _Deleted:
    job: GpuJob


_Item = list[LogLine] | Gap | GpuJob | _Deleted | None


async def attach(
    client: AsyncClient,
    jobs: Sequence[GpuJob],
    printer: LogPrinter,
    selection: Selection,
    check: Check | None = None,
) -> int:
    """Returns the exit code of the first job to fail, or 0."""
    clock = asyncio.get_running_loop().time
    narrators = {job.uid: Narrator(job, clock()) for job in jobs}
    exit_code, last_change, last_gap = 0, clock(), ""
    selection = replace(selection, redraws=printer.redraws)
    try:
        async with (
            feeds(client.kube, jobs) as each,
            Merger[_Item](printer.ticks(), *(_events(client, f, selection) for f in each)) as items,
        ):
            while narrators:
                match item := await anext(items):
                    case list():
                        printer.print_all(item)
                    case Gap():
                        if item.reason != last_gap:  # An outage hits every rank alike.
                            printer.flush()
                            warn(item)
                        last_gap = item.reason
                    case GpuJob():
                        narrator = narrators[item.uid]
                        is_old = item.resource_version == narrator.job.resource_version
                        narrator.see(item, clock())
                        last_change = max(last_change, narrator.changed_at)
                        _tell(narrator, printer, clock(), is_old and not outcome.is_over(item))
                        if outcome.is_over(item):
                            exit_code = exit_code or outcome.exit_code(item)
                            del narrators[item.uid]
                    case _Deleted(job):
                        printer.flush()
                        say(f"{job.name} was deleted")
                        exit_code = exit_code or 1
                        del narrators[job.uid]
                    case None:
                        printer.tick()
                        for narrator in narrators.values():
                            _tell(narrator, printer, clock(), can_wait=True)
                        if check:
                            check([n.job for n in narrators.values()], clock() - last_change)
    finally:
        printer.flush()
    return exit_code


def _tell(narrator: Narrator, printer: LogPrinter, now: float, can_wait: bool) -> None:
    if can_wait and printer.is_holding:
        return  # News would part the held lines from their likes. A tick soon lets them go.
    if news := narrator.news(now):
        printer.flush()
        say("\n".join(news))


async def _events(client: AsyncClient, feed: Feed, selection: Selection) -> AsyncGenerator[_Item]:
    job = feed.job
    first = job.status.attempt + 1 if job.status and outcome.is_about_to_rerun(job) else 0
    try:
        async with aclosing(follow_feed(client.kube, feed, selection)) as items:
            async for item in items:
                if first and isinstance(item, list):
                    item = [line for line in item if line.source.attempt >= first]
                yield item
    except JobNotFound:
        yield _Deleted(job)
