"""The last lines of a job's logs, in bounded memory however long those are."""

import asyncio
import re
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace
from itertools import count
from typing import NamedTuple, Self

from gpujob import Gap, GpuJob, JobEvent, LogLine, Source
from gpujob.sdk import Job, parse_indexes
from gpujob.ui.address import WebAddress
from gpujob.ui.rendering import render
from gpujob.ui.site import Site
from gpujob.ui.tasks import cancel

_MOST_LINES = 1000
_FEWEST_LINES = 10  # Of each rank.
_LONGEST_LINE = 2000
_MOST_GAPS = 4
_FEW_RANKS = 16
_RENDER_SECONDS = 0.3

_Item = list[LogLine] | Gap


class LineChoice(NamedTuple):
    """Which lines the user wants."""

    ranks: set[int]
    tasks: list[str]
    attempt: int | None
    pattern: re.Pattern[str] | None
    follows: bool

    @classmethod
    def of(cls, address: WebAddress) -> Self:
        ranks, attempt, text = address.get("rank"), address.get("attempt"), address.get("q")
        if not re.fullmatch(r"all|(\d{1,5}(-\d{1,5})?(,|$))*", ranks := ranks.replace(" ", "")):
            raise ValueError(f"{ranks!r} is not a rank, a list such as 0,4-7, or all")
        return cls(
            set() if ranks == "all" else set(parse_indexes(ranks)),
            address.all("task"),
            None if attempt in ("", "all", "live") else address.number("attempt", 0),
            re.compile(re.escape(text), re.IGNORECASE) if text else None,
            follows=attempt == "live",
        )

    def follow(self, site: Site, job: GpuJob, tail: int | None) -> AsyncGenerator[_Item]:
        return site.view.follow(
            job, tasks=self.tasks, ranks=self.ranks, pattern=self.pattern, tail=tail, redraws=True
        )

    async def read(self, site: Site, job: GpuJob, tail: int | None) -> AsyncGenerator[_Item]:
        items = site.client.logs_all(
            [job],
            tasks=self.tasks,
            ranks=self.ranks,
            pattern=self.pattern,
            tail=tail,
            attempt=self.attempt,
        )
        async with aclosing(items):
            async for item in items:
                if not isinstance(item, JobEvent):
                    yield item


def with_defaults(job: GpuJob, address: WebAddress) -> dict[str, str]:
    """The values for `LineChoice.of`. A large job opens with one rank, not a stream for each."""
    is_live = not job.status or job.status.phase.keeps_pods
    attempt = address.get("attempt", "live")
    is_large = job.spec.total_replicas > _FEW_RANKS and not address.get("task")
    return {
        "rank": address.get("rank", "0" if is_large else "all"),
        "task": address.get("task"),
        "attempt": "all" if attempt == "live" and not is_live else attempt,
        "q": address.get("q"),
    }


class LastLines:
    """The latest so many lines by their times, though each rank's may arrive in a batch."""

    def __init__(self, most: int) -> None:
        self.gaps: dict[str, None] = {}
        self.has_news = True
        self.is_cut = False
        self._most = most
        self._lines: list[tuple[int, LogLine]] = []  # The number names a line's element.
        self._bars: dict[Source, tuple[int, LogLine]] = {}
        self._numbers = count()

    def add(self, item: _Item) -> None:
        self.has_news = True
        if isinstance(item, Gap):
            self.gaps = dict.fromkeys([*self.gaps, str(item)][-_MOST_GAPS:])
            return
        for line in item:
            if len(line.text) > _LONGEST_LINE:
                line = replace(line, text=f"{line.text[:_LONGEST_LINE]} …")
            if line.is_passing:
                self._bars[line.source] = next(self._numbers), line
                continue
            if self._bars:
                self._bars.pop(line.source, None)
            self._lines.append((next(self._numbers), line))
        if len(self._lines) > 2 * self._most:
            self._trim()

    def lines(self) -> list[tuple[int, LogLine]]:
        self._trim()
        self.has_news = False
        return [*self._lines, *self._bars.values()][-self._most :]

    def _trim(self) -> None:
        self.is_cut |= len(self._lines) >= self._most
        self._lines.sort(key=lambda entry: entry[1].time)
        del self._lines[: -self._most]


async def lines(site: Site, address: WebAddress, job: GpuJob) -> AsyncGenerator[str]:
    choice, most = (
        LineChoice.of(address),
        min(address.number("lines", _MOST_LINES), _MOST_LINES) or 1,
    )
    ranks = len(choice.ranks) or Job(job).replicas or 1
    # A search goes through the whole log.
    tail = None if choice.pattern else min(most, max(most * _FEW_RANKS // ranks, _FEWEST_LINES))
    last = LastLines(most)

    read = choice.follow if choice.follows else choice.read

    async def collect() -> None:
        async with aclosing(read(site, job, tail)) as items:
            async for item in items:
                last.add(item)

    reading = asyncio.create_task(collect())
    try:
        while not reading.done():
            await asyncio.wait([reading], timeout=_RENDER_SECONDS)
            if is_done := reading.done():
                reading.result()
            if last.has_news or is_done:
                shown = last.lines()
                yield render("lines", lines=shown, last=last, choice=choice, is_done=is_done)
    finally:
        await cancel([reading])
